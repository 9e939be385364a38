from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.sde import step as shared
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_write

_TILE = 2048


def _declines(sample: Tensor, output: Tensor, other: Tensor, *others: Any) -> Iterator[str]:
    yield from cannot_write(sample, output.dtype, other.dtype, others[-1])
    yield from shared.declines(sample, output, other, *others)


@backend.kernel("sde_step", declines=_declines, limits=shared.LIMITS)
def sde_step(*args: Any) -> tuple[Tensor | None, Tensor, Tensor]:
    return shared.run(_step, *args)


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


def _backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    return shared.backward(_step_backward, ctx, *grads)


@library_op("triton_sde_step", fake=shared.new_outputs, save=shared.save, backward=_backward)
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
    drawn, mean, error, residual = shared.new_outputs(sample, noise_scale, dtype, training)
    rows, size = sample.shape
    if size == 0:
        return drawn, mean, error.zero_(), residual
    # The op's definition checks no shapes, and `expand` refuses what the kernel would overrun.
    latents = [tensor.expand(rows, size) for tensor in (output, other)]
    scales = [s if s is None else s.expand(rows) for s in (sample_scale, output_scale, noise_scale)]
    parts = _parts_of(sample, error)
    results = None if noise_scale is None else drawn, mean, residual if training else None, parts
    args = *dense(*latents, *scales), *results, rows, size, 1 / size
    _run("sde.step.forward", sample.contiguous(), *args)
    while parts is not error:
        sums = _parts_of(parts, error)
        _run("sde.step.add_parts", parts, sums, *parts.shape)
        parts = sums
    return drawn, mean, error, residual


@library_op("triton_sde_step_backward", fake=shared.new_gradients)
def _step_backward(
    grad_drawn: Tensor | None,
    grad_mean: Tensor | None,
    grad_error: Tensor | None,
    residual: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    sample_dtype: torch.dtype,
    output_dtype: torch.dtype,
    wants_sample: bool,
    wants_output: bool,
) -> tuple[Tensor, Tensor]:
    wanted = sample_dtype, output_dtype, wants_sample, wants_output
    grads = shared.new_gradients(grad_drawn, grad_mean, grad_error, residual, *wanted)
    rows, size = residual.shape
    scales = sample_scale.expand(rows), output_scale.expand(rows)
    results = grads[0] if wants_sample else None, grads[1] if wants_output else None
    args = (
        *dense(grad_drawn, grad_mean, grad_error, *scales),
        *results,
        rows,
        size,
        1 / max(size, 1),
    )
    _run("sde.step.backward", residual.contiguous(), *args)
    return grads
