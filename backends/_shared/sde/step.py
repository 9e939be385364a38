"""The limits, fakes and derivative of our own kernels for the SDE step.

Each backend's library op returns the drawn sample, the mean, each row's squared error, and a
residual for backward. A result that a call does not need is empty.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients
from compat._base.precision import working_dtype
from compat.backends import Limit


def _are_fixed(sample_scale: Tensor, output_scale: Tensor, noise_scale: Tensor | None) -> bool:
    if noise_scale is not None and noise_scale.requires_grad:
        return False
    return not (sample_scale.requires_grad or output_scale.requires_grad)


FIXED_SCALES = Limit("a schedule and a noise level without gradients", _are_fixed)


def run(
    step: Callable[..., tuple[Tensor, Tensor, Tensor, Tensor]],
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Return the results of `sde_step`, computed by a backend's library op `step`."""
    # Backward keeps a residual of its own, so callers may change y and the mean in place.
    training = torch.is_grad_enabled() and (sample.requires_grad or output.requires_grad)
    drawn, mean, error, _ = step(
        sample, output, other, sample_scale, output_scale, noise_scale, dtype, training
    )
    return None if noise_scale is None else drawn, mean, error


def new_outputs(
    sample: Tensor, noise_scale: Tensor | None, dtype: torch.dtype, training: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the library op's four results, unfilled."""
    wide = working_dtype(sample.dtype)
    return (
        sample.new_empty(0 if noise_scale is None else sample.shape, dtype=dtype),
        sample.new_empty(sample.shape, dtype=wide),
        sample.new_empty(sample.shape[0], dtype=wide),
        sample.new_empty(sample.shape if training else 0, dtype=wide),
    )


def new_gradients(
    residual: Tensor,
    sample_dtype: torch.dtype,
    output_dtype: torch.dtype,
    needs_sample: bool,
    needs_output: bool,
) -> tuple[Tensor, Tensor]:
    """Return unfilled gradients of the sample and of the model's output."""
    return (
        residual.new_empty(residual.shape if needs_sample else 0, dtype=sample_dtype),
        residual.new_empty(residual.shape if needs_output else 0, dtype=output_dtype),
    )


def save(
    ctx: Any,
    result: tuple[Tensor, Tensor, Tensor, Tensor],
    sample: Tensor,
    output: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
) -> None:
    """Keep the residual and the two scales, which are all that backward reads."""
    _, _, _, residual = result
    ctx.set_materialize_grads(False)
    ctx.drew = noise_scale is not None
    ctx.sample_dtype, ctx.output_dtype = sample.dtype, output.dtype
    ctx.save_for_backward(residual, sample_scale, output_scale)


def backward(
    gradients: Callable[..., tuple[Tensor, Tensor]],
    ctx: Any,
    grad_drawn: Tensor | None,
    grad_mean: Tensor | None,
    grad_error: Tensor | None,
    grad_residual: Tensor | None,
    needs_sample: bool,
    needs_output: bool,
) -> Gradients:
    """Return the gradients of the sample and the output, which a backend's `gradients` computes."""
    residual, sample_scale, output_scale = ctx.saved_tensors
    grad_sample, grad_output = gradients(
        grad_drawn if ctx.drew else None,
        grad_mean,
        grad_error,
        residual,
        sample_scale,
        output_scale,
        ctx.sample_dtype,
        ctx.output_dtype,
        needs_sample,
        needs_output,
    )
    return {"sample": grad_sample, "output": grad_output}
