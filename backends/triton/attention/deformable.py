"""Multi-scale deformable attention, which checks the tables of levels as it reads them."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import fault_word
from compat._base.fault_messages import BAD_LEVELS
from compat._base.precision import at_precision_of
from compat.backends._shared.attention import deformable as shared
from compat.backends._shared.dense import dense
from compat.backends.triton import backend
from compat.backends.triton._atomics import cannot_repeat, check_atomics
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round


def _declines(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Iterator[str]:
    yield from cannot_run_or_round(value, locations.dtype, weights.dtype)
    yield from cannot_repeat("value", value)


@backend.kernel(
    "deformable_attention",
    casts="locations weights",
    declines=_declines,
    note="no deterministic gradient for the value",
    checks_indices=True,
)
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    locations = at_precision_of(locations, value.dtype)
    return _attend(value, shapes, starts, locations, at_precision_of(weights, value.dtype))


@library_op("triton_deformable_attention_backward", fake=shared.new_gradients)
def _attend_backward(
    grad: Tensor,
    needs_value: bool,
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    if needs_value:
        check_atomics("deformable_attention", "value")
    grad_value = value.new_zeros(value.shape if needs_value else 0, dtype=torch.float32)
    grad_locations = locations.new_empty(locations.shape)
    grad_weights = weights.new_empty(weights.shape)
    buffers = grad.contiguous(), grad_value if needs_value else None, grad_locations, grad_weights
    _run("backward", value, shapes, starts, locations, weights, buffers)
    return grad_value.to(value.dtype), grad_locations, grad_weights


@library_op(
    "triton_deformable_attention",
    fake=shared.new_output,
    save=shared.save,
    backward=partial(shared.backward, _attend_backward),
    multiplies=True,
)
def _attend(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    output = shared.new_output(value, weights)
    fault = fault_word(BAD_LEVELS, value.device)
    _run("forward", value, shapes, starts, locations, weights, (output, fault))
    return output


def _run(
    kernel: str,
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    buffers: tuple[Tensor | None, ...],
) -> None:
    """Launch "forward" or "backward". `buffers` are that kernel's tensors after the inputs."""
    batch, length, heads, depth = value.shape
    _, queries, _, levels, points = weights.shape
    height, group, block, warps = _tiles(kernel, value, points)
    programs = batch * cdiv(queries, height) * heads
    if kernel == "forward":
        programs *= cdiv(depth, block)
    args = *dense(value, shapes, starts, locations, weights), *buffers, queries, length
    constants = heads, depth, levels, points, height, group, block
    launch(f"attention.deformable.{kernel}", programs, *args, *constants, num_warps=warps)


def _tiles(kernel: str, value: Tensor, points: int) -> tuple[int, int, int, int]:
    """Return a tile's queries, points and channels, and its warps."""
    block, group = block_for(value.shape[3], 128), block_for(points, 4)
    values = 2048 if kernel == "forward" else 512
    return tile_rows(min(values // (block * group), 128)), group, block, 4
