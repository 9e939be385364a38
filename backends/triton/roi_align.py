from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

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


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, images, boxes, _, scale, ratio, largest, aligned = inputs
    ctx.options = list(maps.shape), scale, ratio, aligned
    ctx.save_for_backward(maps if largest else None, images, boxes)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _pool_backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 7


def _new_output(
    maps: Tensor, images: Tensor, boxes: Tensor, size: Sequence[int], *_: object
) -> Tensor:
    return maps.new_empty(boxes.shape[0], maps.shape[1], *size)


@library_op("triton_roi_align", fake=_new_output, save=_save, backward=_backward)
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
    pooled = _new_output(maps, images, boxes, size)
    _run(maps, images, boxes, pooled, None, maps.shape, scale, ratio, largest, aligned)
    return pooled


@library_op("triton_roi_align_backward", fake=lambda grad, *others: grad.new_empty(others[3]))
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
