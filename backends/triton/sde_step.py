from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._library import library_op
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_write

_TILE = 2048


def _declines(sample: Tensor, output: Tensor, other: Tensor, *others: Any) -> Iterator[str]:
    *scales, dtype = others
    yield from cannot_write(sample, output.dtype, other.dtype, dtype)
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


def _new_outputs(sample: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    *_, noise_scale, dtype, training = others
    return (
        sample.new_empty(0 if noise_scale is None else sample.shape, dtype=dtype),
        sample.new_empty(sample.shape, dtype=torch.float32),
        sample.new_empty(sample.shape[0], dtype=torch.float32),
        sample.new_empty(sample.shape if training else 0, dtype=torch.float32),
    )


def _new_grads(residual: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, sample_dtype, output_dtype, wants_sample, wants_output = others
    return (
        residual.new_empty(residual.shape if wants_sample else 0, dtype=sample_dtype),
        residual.new_empty(residual.shape if wants_output else 0, dtype=output_dtype),
    )


def _run(kernel: str, matrix: Tensor, *args: Any) -> None:
    """The tiles depend on a row's length alone, and so does the order of its sum."""
    rows, size = matrix.shape
    block = block_for(size, _TILE)
    height, levels = tile_rows(_TILE // block), block.bit_length() - 1
    programs = cdiv(rows, height) * cdiv(size, block)
    launch(kernel, programs, matrix, *args, height, levels, num_warps=8, enable_fp_fusion=False)


def _parts_of(matrix: Tensor, totals: Tensor) -> Tensor:
    """Where each tile's sums go."""
    rows, size = matrix.shape
    return totals.new_empty(rows, cdiv(size, _TILE)) if size > _TILE else totals


@library_op("triton_sde_step", fake=_new_outputs, save=_save, backward=_backward)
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
    drawn, mean, error, residual = _new_outputs(sample, noise_scale, dtype, training)
    rows, size = sample.shape
    if size == 0:
        return drawn, mean, error.zero_(), residual
    # The op's definition checks no shapes, and `expand` refuses what the kernel would overrun.
    latents = [tensor.expand(rows, size) for tensor in (output, other)]
    scales = [s if s is None else s.expand(rows) for s in (sample_scale, output_scale, noise_scale)]
    parts = _parts_of(sample, error)
    results = None if noise_scale is None else drawn, mean, residual if training else None, parts
    args = *dense(*latents, *scales), *results, rows, size, 1 / size
    _run("sde_step.forward", sample.contiguous(), *args)
    while parts is not error:
        sums = _parts_of(parts, error)
        _run("sde_step.add_parts", parts, sums, *parts.shape)
        parts = sums
    return drawn, mean, error, residual


@library_op("triton_sde_step_backward", fake=lambda *args: _new_grads(*args[3:]))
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
    grads = _new_grads(residual, sample_dtype, output_dtype, wants_sample, wants_output)
    rows, size = residual.shape
    scales = sample_scale.expand(rows), output_scale.expand(rows)
    results = grads[0] if wants_sample else None, grads[1] if wants_output else None
    args = *dense(by_drawn, by_mean, by_error, *scales), *results, rows, size, 1 / max(size, 1)
    _run("sde_step.backward", residual.contiguous(), *args)
    return grads
