"""The SDE step in C++, in one pass each way."""

from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.sde import step as shared
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("sde_step", limits=[shared.FIXED_SCALES])
def sde_step(
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor, Tensor]:
    return shared.run(_step, sample, output, other, sample_scale, output_scale, noise_scale, dtype)


@library_op("sde_step_backward", fake=shared.new_gradients)
def _step_backward(
    grad_drawn: Tensor | None,
    grad_mean: Tensor | None,
    grad_error: Tensor | None,
    residual: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    sample_dtype: torch.dtype,
    output_dtype: torch.dtype,
    needs_sample: bool,
    needs_output: bool,
) -> tuple[Tensor, Tensor]:
    tensors = dense(grad_drawn, grad_mean, grad_error, residual, sample_scale, output_scale)
    return native().sde_step_backward(
        *tensors, sample_dtype, output_dtype, needs_sample, needs_output
    )


@library_op(
    "sde_step",
    fake=shared.new_outputs,
    save=shared.save,
    backward=partial(shared.backward, _step_backward),
)
def _step(
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    dtype: torch.dtype,
    training: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    tensors = dense(sample, output, other, sample_scale, output_scale, noise_scale)
    return native().sde_step(*tensors, dtype, training)
