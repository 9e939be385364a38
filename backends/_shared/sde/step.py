from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype

LIMITS = "no gradient for the noise level"


def declines(sample: Tensor, output: Tensor, other: Tensor, *others: Any) -> Iterator[str]:
    *scales, _ = others
    if any(scale is not None and scale.requires_grad for scale in scales):
        yield "it has no gradient for the schedule or the noise level"


def run(
    step: Callable[..., tuple[Tensor, ...]], sample: Tensor, output: Tensor, *others: Any
) -> tuple[Tensor | None, Tensor, Tensor]:
    noise_scale = others[-2]
    # Backward keeps a residual of its own, so callers may change y and the mean in place.
    training = torch.is_grad_enabled() and (sample.requires_grad or output.requires_grad)
    drawn, mean, error, _ = step(sample, output, *others, training)
    return None if noise_scale is None else drawn, mean, error


def new_outputs(sample: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    *_, noise_scale, dtype, training = others
    wide = working_dtype(sample.dtype)
    return (
        sample.new_empty(0 if noise_scale is None else sample.shape, dtype=dtype),
        sample.new_empty(sample.shape, dtype=wide),
        sample.new_empty(sample.shape[0], dtype=wide),
        sample.new_empty(sample.shape if training else 0, dtype=wide),
    )


def new_gradients(*args: Any) -> tuple[Tensor, Tensor]:
    residual, (sample_dtype, output_dtype, wants_sample, wants_output) = args[3], args[-4:]
    return (
        residual.new_empty(residual.shape if wants_sample else 0, dtype=sample_dtype),
        residual.new_empty(residual.shape if wants_output else 0, dtype=output_dtype),
    )


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    sample, model_output, _, sample_scale, output_scale, noise_scale, *_ = inputs
    ctx.set_materialize_grads(False)
    ctx.drew, ctx.dtypes = noise_scale is not None, (sample.dtype, model_output.dtype)
    ctx.save_for_backward(output[3], sample_scale, output_scale)


def backward(
    gradients: Callable[..., tuple[Tensor, Tensor]],
    ctx: Any,
    grad_drawn: Tensor | None,
    *others: Tensor | None,
) -> tuple[Any, ...]:
    wanted = ctx.needs_input_grad[:2]
    incoming = grad_drawn if ctx.drew else None, *others[:2]
    grads = gradients(*incoming, *ctx.saved_tensors, *ctx.dtypes, *wanted)
    return *[grad if want else None for grad, want in zip(grads, wanted, strict=True)], *[None] * 6
