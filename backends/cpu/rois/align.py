"""RoIAlign of upright and rotated boxes in C++."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends._shared.modes import under_transforms
from compat.backends._shared.rois import align as shared
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("roi_align")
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
    pooled = _roi_align(widen(features), images, boxes, list(size), scale, ratio, largest, aligned)
    return pooled.to(features.dtype)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    return shared.backward(_roi_align_backward, ctx, grad)


@library_op("roi_align", fake=shared.new_output, save=shared.save, backward=_backward)
def _roi_align(
    maps: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    return native().roi_align(maps, *dense(images, boxes), size, scale, ratio, largest, aligned)


@library_op("roi_align_backward", fake=lambda grad, shape: grad.new_empty(shape))
def _roi_align_backward(
    grad: Tensor,
    maps: Tensor | None,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    return native().roi_align_backward(
        grad.contiguous(), maps, *dense(images, boxes), shape, scale, ratio, aligned
    )


@backend.kernel("roi_align_rotated", gives_way=under_transforms)
def roi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    settings = list(features.shape), list(size), scale, ratio, aligned, clockwise
    return _rotated(widen(features), images, boxes, *settings, False).to(features.dtype)


@backend.kernel("riroi_align_rotated", gives_way=under_transforms)
def riroi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    pooled = roi_align_rotated(widen(features), images, boxes, size, scale, ratio, False, clockwise)
    return shared.turn_channels(pooled, boxes[:, 4], orientations).to(features.dtype)


def _fake_rotated(
    source: Tensor, boxes: Tensor, shape: Sequence[int], size: Sequence[int], transposed: bool
) -> Tensor:
    return source.new_empty(shape) if transposed else shared.new_output(source, boxes, size)


def _save_rotated(
    ctx: Any,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    size: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
    transposed: bool,
) -> None:
    ctx.save_for_backward(images, boxes)
    ctx.settings = shape, size, scale, ratio, aligned, clockwise, not transposed


def _backward_rotated(ctx: Any, grad: Tensor) -> Gradients:
    return {"source": _rotated(grad, *ctx.saved_tensors, *ctx.settings)}


@library_op("roi_align_rotated", fake=_fake_rotated, save=_save_rotated, backward=_backward_rotated)
def _rotated(
    source: Tensor,
    images: Tensor,
    boxes: Tensor,
    shape: Sequence[int],
    size: Sequence[int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
    transposed: bool,
) -> Tensor:
    """Pool maps of this `shape`, or if `transposed` spread bins over such maps.

    Both are linear, and each is the other's derivative.
    """
    # RoIs that follow one another down the map find their pixels in the cache.
    downwards = boxes[:, 1].argsort(stable=True)
    in_order, places = images[downwards].sort(stable=True)
    tensors = dense(source, in_order, downwards[places], boxes)
    settings = shape, size, scale, ratio, aligned, clockwise, transposed
    return native().roi_align_rotated(*tensors, *settings)
