"""RoIAlign, by one kernel for both directions, which checks each RoI's image as it reads it."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.deferred_checks import fault_word
from compat._base.fault_messages import bad_image
from compat.backends._shared.rois import align as shared
from compat.backends.triton import backend
from compat.backends.triton._atomics import cannot_repeat, check_atomics
from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows
from compat.backends.triton._limits import cannot_run_or_round
from compat.backends.triton._transpose import from_channels_last, is_channels_last

_BAD_IMAGE = bad_image("roi_align")


def _declines(features: Tensor, *_: object) -> Iterator[str]:
    yield from cannot_run_or_round(features)
    yield from cannot_repeat("input", features)


@backend.kernel(
    "roi_align", declines=_declines, note="no deterministic gradient", checks_indices=True
)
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


def _save(
    ctx: Any,
    maps: Tensor,
    images: Tensor,
    boxes: Tensor,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> None:
    shared.save(ctx, maps, images, boxes, scale, ratio, largest, aligned)
    ctx.channels_last = is_channels_last(maps)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    return shared.backward(partial(_pool_backward, ctx.channels_last), ctx, grad)


@library_op("triton_roi_align", fake=shared.new_output, save=_save, backward=_backward)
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
    pooled = shared.new_output(maps, boxes, size)
    fault = fault_word(_BAD_IMAGE, maps.device)
    channels_last = is_channels_last(maps)
    tensors = maps if channels_last else maps.contiguous(), pooled, None, fault
    _run(images, boxes, *tensors, maps.shape, scale, ratio, largest, aligned, channels_last)
    return pooled


def _fake_backward(grad: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    return _new_maps(grad, shape, grad.dtype, channels_last)


@library_op("triton_roi_align_backward", fake=_fake_backward)
def _pool_backward(
    channels_last: bool,
    grad: Tensor,
    maps: Tensor | None,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    """Return the maps' gradient. They are given only if the forward took the largest samples."""
    check_atomics("roi_align", "input")
    largest = maps is not None
    transposes = not (channels_last or largest) and _repays_transposing(grad, shape)
    sums = _new_maps(grad, shape, torch.float32, channels_last or transposes).zero_()
    if maps is not None:
        maps = maps.contiguous(memory_format=_format(channels_last))
    tensors = maps, grad.contiguous(), sums, None
    _run(
        images, boxes, *tensors, shape, scale, ratio, largest, aligned, channels_last or transposes
    )
    return from_channels_last(sums, shape, grad.dtype) if transposes else sums.to(grad.dtype)


def _repays_transposing(grad: Tensor, shape: Sequence[int]) -> bool:
    """Tell whether to sum with channels last, where atomics add whole vectors, and then move."""
    return 8 * grad.numel() >= math.prod(shape)


def _format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _new_maps(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, channels_last: bool
) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=_format(channels_last))


def _tiles(pooled: Tensor, channels_last: bool) -> tuple[int, int, int]:
    """Return a tile's bins and channels, and its warps."""
    _, channels, rows, columns = pooled.shape
    if channels_last:
        return block_for(rows * columns, tile_rows(8)), block_for(channels, 128), 4
    return block_for(rows * columns, tile_rows(64)), block_for(channels, 16), 4


def _run(
    images: Tensor,
    boxes: Tensor,
    maps: Tensor | None,
    pooled: Tensor,
    grad_maps: Tensor | None,
    fault: Tensor | None,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
    channels_last: bool,
) -> None:
    count, channels, rows, columns = pooled.shape
    batch, _, height, width = shape
    bins, block, warps = _tiles(pooled, channels_last)
    programs = count * cdiv(rows * columns, bins) * cdiv(channels, block)
    if boxes.stride(1) != 1:
        boxes = boxes.contiguous()
    tensors = images, boxes, maps, pooled, grad_maps, fault
    numbers = images.stride(0), boxes.stride(0), batch, height, width, scale
    constants = channels, rows, columns, max(ratio, 0), largest, aligned, channels_last, bins, block
    # A fused multiply-add could move a sample over the map's edge.
    args = *tensors, *numbers, *constants
    launch("rois.align.pool", programs, *args, num_warps=warps, enable_fp_fusion=False)
