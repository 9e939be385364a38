from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from compat.backends._derivatives import roi_align as shared
from compat.backends._library import library_op
from compat.backends.triton import backend
from compat.backends.triton._atomics import check_atomics, needs_atomics
from compat.backends.triton._launch import block_for, cdiv, dense, launch, tile_rows
from compat.backends.triton._limits import cannot_write


def _declines(features: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_write(features)
    yield from needs_atomics("input", features)


@backend.kernel("roi_align", declines=_declines, limits="no deterministic gradient")
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    return _pool(features, images, boxes, list(size), scale, ratio, largest, aligned)


def _backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    return shared.backward(_pool_backward, ctx, *grads)


@library_op("triton_roi_align", fake=shared.new_output, save=shared.save, backward=_backward)
def _pool(
    maps: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    pooled = shared.new_output(maps, images, boxes, size)
    _run(maps, images, boxes, pooled, None, maps.shape, scale, ratio, largest, aligned)
    return pooled


@library_op("triton_roi_align_backward", fake=shared.new_gradient)
def _pool_backward(
    grad: Tensor,
    maps: Tensor | None,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    """The maps are given only if the forward took the largest samples."""
    check_atomics("roi_align", "input")
    # With channels last, neighbouring atomics share a cache line.
    sums = grad.new_zeros(shape[0], *shape[2:], shape[1], dtype=torch.float32)
    largest = maps is not None
    _run(maps, images, boxes, grad.contiguous(), sums, shape, scale, ratio, largest, aligned)
    return grad.new_empty(shape).copy_(sums.permute(0, 3, 1, 2))


def _run(
    maps: Tensor | None,
    images: Tensor,
    boxes: Tensor,
    pooled: Tensor,
    by_maps: Tensor | None,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> None:
    count, channels, rows, columns = pooled.shape
    bins, block = block_for(rows * columns, tile_rows(16)), block_for(channels, 32)
    programs = count * cdiv(rows * columns, bins) * cdiv(channels, block)
    steps = (0, 0, 0, 0) if maps is None else maps.stride()
    tensors = *dense(images, boxes * scale - 0.5 * aligned), maps, pooled, by_maps
    constants = channels, rows, columns, max(ratio, 0), largest, aligned, bins, block
    # A fused multiply-add could move a sample over the map's edge.
    args = *tensors, *shape[2:], *steps, *constants
    launch("roi_align.pool", programs, *args, enable_fp_fusion=False)
