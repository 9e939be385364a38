from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import is_capturing
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    lacking,
    linear,
    packed,
    unwritten,
)
from compat.backends.upstream._mmcv_launch import extension
from compat.backends.upstream.rois._pooling import Size, bins, upright_sides
from compat.backends.upstream.rois._screening import pool_safely, unfit_to_sample

_ROI_LIMITS = f"{LIMITS}; no huge RoI, unless on a GPU with a sampling ratio; finite RoIs off a GPU"


def _rotated_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:4]


def _curved_sides(curves: Tensor) -> Tensor:
    points = torch.unflatten(curves, 1, (8, 2))
    return points.amax(1) - points.amin(1)


def _pooled(
    name: str, features: Tensor, size: Size, options: dict[str, Any], rois: Tensor
) -> Tensor:
    return linear(name, features, [rois], (len(rois), features.shape[1], *size), **options)


def _align_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Size,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Iterator[str]:
    if largest:
        yield "mmcv's maximum skips NaN, and is -3e38 in a bin without samples"
    else:
        yield from unfit_to_sample(
            features,
            boxes,
            size,
            scale,
            upright_sides,
            on_cpu=True,
            on_npu="roi_align_backward_npu",
        )


@backend.kernel(
    "roi_align",
    declines=_align_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{_ROI_LIMITS}; the mean only",
)
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Size,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    shape, unused = features.shape, boxes.new_empty(0)
    options = {
        **bins(size, scale, "aligned"),
        "sampling_ratio": max(ratio, 0),
        "pool_mode": 1,
        "aligned": aligned,
    }

    def forward(rois: Tensor, maps: Tensor) -> Tensor:
        output = unwritten(maps, (len(rois), shape[1], *size))
        extension.roi_align_forward(maps, rois, output, unused, unused, **options)
        return output

    def backward(rois: Tensor, grad: Tensor) -> list[Tensor]:
        total = grad.new_zeros(shape)
        extension.roi_align_backward(grad, rois, unused, unused, total, **options)
        return [total]

    def pool(rois: Tensor) -> Tensor:
        pair = partial(forward, rois), partial(backward, rois)
        return differentiable(*pair, features.float(), keeps_inputs=False).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, ratio, upright_sides)


def _rotated_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float, *_: Any
) -> Iterator[str]:
    if is_capturing(features.device):
        yield "mmcv launches it on the default stream, outside the CUDA graph"
    else:
        yield from unfit_to_sample(features, boxes, size, scale, _rotated_sides, on_cpu=True)


def _invariant_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float, *_: Any
) -> Iterator[str]:
    return unfit_to_sample(features, boxes, size, scale, _rotated_sides)


@backend.kernel(
    "roi_align_rotated",
    declines=_rotated_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=_ROI_LIMITS,
)
def roi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Size,
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    options = bins(size, scale) | {
        "sampling_ratio": max(ratio, 0),
        "aligned": aligned,
        "clockwise": clockwise,
    }
    pool = partial(_pooled, "roi_align_rotated", features, size, options)
    return pool_safely(pool, features, images, boxes, scale, ratio, _rotated_sides)


@backend.kernel(
    "riroi_align_rotated",
    declines=_invariant_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=_ROI_LIMITS,
)
def riroi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: Size,
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    options = bins(size, scale) | {
        "num_samples": max(ratio, 0),
        "num_orientations": orientations,
        "clockwise": clockwise,
    }
    pool = partial(_pooled, "riroi_align_rotated", features, size, options)
    return pool_safely(pool, features, images, boxes, scale, ratio, _rotated_sides)


def _bezier_declines(
    features: Tensor, images: Tensor, curves: Tensor, size: Size, scale: float, *_: Any
) -> Iterator[str]:
    yield from list(lacking("bezier_align_forward")) or unfit_to_sample(
        features, curves, size, scale, _curved_sides, on_cpu=True
    )


@backend.kernel(
    "bezier_align", declines=_bezier_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_ROI_LIMITS
)
def bezier_align(
    features: Tensor,
    images: Tensor,
    curves: Tensor,
    size: Size,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    options = bins(size, scale, "aligned") | {"sampling_ratio": max(ratio, 0), "aligned": aligned}
    pool = partial(_pooled, "bezier_align", features, size, options)
    return pool_safely(pool, features, images, curves, scale, ratio, _curved_sides)


def _deformed_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    offset: Tensor | None,
    size: Size,
    scale: float,
    ratio: int,
    gamma: float,
) -> Iterator[str]:
    if offset is not None and offset.requires_grad and torch.is_grad_enabled():
        yield "mmcv's gradient of the offsets is wrong within a pixel of the map's edge"
    else:
        yield from unfit_to_sample(
            features,
            boxes,
            size,
            scale,
            upright_sides,
            on_npu="deform_roi_pool_backward_npu",
        )


@backend.kernel(
    "deform_roi_pool",
    declines=_deformed_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{_ROI_LIMITS}; offsets that need no gradient",
)
def deform_roi_pool(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    offset: Tensor | None,
    size: Size,
    scale: float,
    ratio: int,
    gamma: float,
) -> Tensor:
    shifts = boxes.new_zeros(len(boxes), 2, *size) if offset is None else packed(offset.detach())
    lost = ~shifts.isfinite().all(1, keepdim=True)  # mmcv would turn a NaN into an index.
    shifts = shifts.masked_fill(lost, 0)
    options = bins(size, scale) | {"sampling_ratio": max(ratio, 0), "gamma": gamma}

    def forward(rois: Tensor, maps: Tensor) -> Tensor:
        output = unwritten(maps, (len(rois), maps.shape[1], *size))
        extension.deform_roi_pool_forward(maps, rois, shifts, output, **options)
        return output

    def backward(rois: Tensor, grad: Tensor, maps: Tensor) -> list[Tensor]:
        grads = torch.zeros_like(maps), torch.zeros_like(shifts)
        extension.deform_roi_pool_backward(grad, maps, rois, shifts, *grads, **options)
        return [grads[0]]

    def pool(rois: Tensor) -> Tensor:
        pooled = differentiable(partial(forward, rois), partial(backward, rois), features.float())
        return (pooled if offset is None else pooled.masked_fill_(lost, 0)).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, ratio, upright_sides)
