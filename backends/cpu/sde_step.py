from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends._precision import working_dtype
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


def _declines(sample: Tensor, output: Tensor, other: Tensor, *others: Any) -> Iterator[str]:
    *scales, _ = others
    if any(scale is not None and scale.requires_grad for scale in scales):
        yield "it has no gradient for the schedule or the noise level"


@backend.kernel("sde_step", declines=_declines, limits="no gradient for the noise level")
def sde_step(
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor, Tensor]:
    # Backward keeps a residual of its own, so callers may change y and the mean in place.
    training = torch.is_grad_enabled() and (sample.requires_grad or output.requires_grad)
    drawn, mean, error, _ = _step(
        sample, output, other, sample_scale, output_scale, noise_scale, dtype, training
    )
    return None if noise_scale is None else drawn, mean, error


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    sample, model_output, _, sample_scale, output_scale, noise_scale, *_ = inputs
    ctx.set_materialize_grads(False)
    ctx.drew, ctx.dtypes = noise_scale is not None, (sample.dtype, model_output.dtype)
    ctx.save_for_backward(output[3], sample_scale, output_scale)


def _backward(ctx: Any, by_drawn: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
    wanted = ctx.needs_input_grad[:2]
    incoming: tuple[Any, ...] = (by_drawn if ctx.drew else None, *others[:2])
    grads = _step_backward(*incoming, *ctx.saved_tensors, *ctx.dtypes, *wanted)
    return *[grad if want else None for grad, want in zip(grads, wanted, strict=True)], *[None] * 6


def _fake(sample: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *_, noise_scale, dtype, training = others
    wide = working_dtype(sample.dtype)
    return (
        sample.new_empty(0 if noise_scale is None else sample.shape, dtype=dtype),
        sample.new_empty(sample.shape, dtype=wide),
        sample.new_empty(sample.shape[0], dtype=wide),
        sample.new_empty(sample.shape if training else 0, dtype=wide),
    )


def _fake_backward(*args: Any) -> tuple[Tensor, ...]:
    residual, dtypes, wanted = args[3], args[-4:-2], args[-2:]
    return tuple(
        residual.new_empty(residual.shape if want else 0, dtype=dtype)
        for dtype, want in zip(dtypes, wanted, strict=True)
    )


@library_op("sde_step", fake=_fake, save=_save, backward=_backward)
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


@library_op("sde_step_backward", fake=_fake_backward)
def _step_backward(
    by_drawn: Tensor | None,
    by_mean: Tensor | None,
    by_error: Tensor | None,
    residual: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    sample_dtype: torch.dtype,
    output_dtype: torch.dtype,
    wants_sample: bool,
    wants_output: bool,
) -> tuple[Tensor, Tensor]:
    tensors = dense(by_drawn, by_mean, by_error, residual, sample_scale, output_scale)
    return native().sde_step_backward(
        *tensors, sample_dtype, output_dtype, wants_sample, wants_output
    )
