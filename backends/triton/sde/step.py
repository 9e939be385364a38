"""The SDE step, whose sums are ordered so that sampling and replay round alike."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.dense import dense
from compat.backends._shared.sde import step as shared
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round

_TILE = 2048


def _declines(
    sample: Tensor,
    output: Tensor,
    other: Tensor,
    sample_scale: Tensor,
    output_scale: Tensor,
    noise_scale: Tensor | None,
    dtype: torch.dtype,
) -> Iterator[str]:
    return cannot_run_or_round(sample, output.dtype, other.dtype, dtype)


@backend.kernel("sde_step", declines=_declines, limits=[shared.FIXED_SCALES])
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


def _run(kernel: str, matrix: Tensor, *args: Any) -> None:
    """Launch a kernel over `matrix`. A row's length alone sets the tiles, and so the sums."""
    rows, size = matrix.shape
    block = block_for(size, _TILE)
    height, levels = tile_rows(_TILE // block), block.bit_length() - 1
    programs = cdiv(rows, height) * cdiv(size, block)
    launch(kernel, programs, matrix, *args, height, levels, num_warps=8, enable_fp_fusion=False)


def _parts_of(matrix: Tensor, totals: Tensor) -> Tensor:
    """Return room for each tile's sums, which is `totals` itself if a row is one tile."""
    rows, size = matrix.shape
    return totals.new_empty(rows, cdiv(size, _TILE)) if size > _TILE else totals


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
    needs_sample: bool,
    needs_output: bool,
) -> tuple[Tensor, Tensor]:
    grad_sample, grad_output = shared.new_gradients(
        residual, sample_dtype, output_dtype, needs_sample, needs_output
    )
    rows, size = residual.shape
    scales = sample_scale.expand(rows), output_scale.expand(rows)
    inputs = dense(grad_drawn, grad_mean, grad_error, *scales)
    results = grad_sample if needs_sample else None, grad_output if needs_output else None
    sizes = rows, size, 1 / max(size, 1)
    _run("sde.step.backward", residual.contiguous(), *inputs, *results, *sizes)
    return grad_sample, grad_output


@library_op(
    "triton_sde_step",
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
