import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.rois.corrections import with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    lacking,
    linear,
    packed,
    unfit,
    unwritten,
)
from compat.backends.upstream._mmcv_launch import extension, is_captured
from compat.backends.upstream.rois._screening import pool_safely, unfit_to_sample

_ROI_LIMITS = f"{LIMITS}; no huge RoI, unless on a GPU with a sampling ratio; finite RoIs off a GPU"
_EVERY_PIXEL = 0  # The sampling ratio of a kernel whose work grows with an RoI's area.
_Size = tuple[int, int]


def _upright_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def _rotated_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:4]


def _curved_sides(curves: Tensor) -> Tensor:
    points = torch.unflatten(curves, 1, (8, 2))
    return points.amax(1) - points.amin(1)


def _pooled(
    name: str, features: Tensor, size: _Size, options: dict[str, Any], rois: Tensor
) -> Tensor:
    return linear(name, features, [rois], (len(rois), features.shape[1], *size), **options)


def _bins(size: _Size, scale: float, prefix: str = "pooled") -> dict[str, Any]:
    return {f"{prefix}_height": size[0], f"{prefix}_width": size[1], "spatial_scale": scale}


def _align_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: _Size,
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
            _upright_sides,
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
    size: _Size,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    shape, unused = features.shape, boxes.new_empty(0)
    options = {
        **_bins(size, scale, "aligned"),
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

    return pool_safely(pool, features, images, boxes, scale, ratio, _upright_sides)


def _pool_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float
) -> Iterator[str]:
    made = len(boxes) * features.shape[1] * math.prod(size)
    return unfit(features, boxes, made=made, on_npu="roi_pool_forward_npu")


@backend.kernel(
    "roi_pool", declines=_pool_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS
)
def roi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float) -> Tensor:
    """mmcv finds the pixels. They are read here, because its maximum skips NaN and -inf."""
    maps, (channels, height, width) = packed(features), features.shape[1:]
    finite = (boxes * scale).isfinite().all(1, keepdim=True)
    rois = with_images(images, torch.where(finite, boxes, 0))
    output = maps.new_zeros(len(rois), channels, *size)
    pixels = torch.full_like(output, -1, dtype=torch.int32)
    ordered = maps.detach().nan_to_num(torch.inf, None, -3.4e38)
    extension.roi_pool_forward(ordered, rois, output, pixels, **_bins(size, scale))
    planes = images[:, None] * channels + torch.arange(channels, device=images.device)
    places = planes[:, :, None, None] * (height * width) + pixels.clamp(0, height * width - 1)
    values = maps.flatten().index_select(0, places.flatten()).view_as(output)
    return torch.where((pixels >= 0) & finite[:, :, None, None], values, 0).to(features.dtype)


def _rotated_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float, *_: Any
) -> Iterator[str]:
    if is_captured(features):
        yield "mmcv launches it on the default stream, outside the CUDA graph"
    else:
        yield from unfit_to_sample(features, boxes, size, scale, _rotated_sides, on_cpu=True)


def _invariant_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float, *_: Any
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
    size: _Size,
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    options = _bins(size, scale) | {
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
    size: _Size,
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    options = _bins(size, scale) | {
        "num_samples": max(ratio, 0),
        "num_orientations": orientations,
        "clockwise": clockwise,
    }
    pool = partial(_pooled, "riroi_align_rotated", features, size, options)
    return pool_safely(pool, features, images, boxes, scale, ratio, _rotated_sides)


def _bezier_declines(
    features: Tensor, images: Tensor, curves: Tensor, size: _Size, scale: float, *_: Any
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
    size: _Size,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    options = _bins(size, scale, "aligned") | {"sampling_ratio": max(ratio, 0), "aligned": aligned}
    pool = partial(_pooled, "bezier_align", features, size, options)
    return pool_safely(pool, features, images, curves, scale, ratio, _curved_sides)


def _precise_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float
) -> Iterator[str]:
    return unfit_to_sample(features, boxes, size, scale, _upright_sides)


@backend.kernel(
    "prroi_pool",
    declines=_precise_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; no huge RoI; finite RoIs off a GPU",
)
def prroi_pool(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float
) -> Tensor:
    options, learns_boxes = _bins(size, scale), boxes.requires_grad

    def forward(maps: Tensor, rois: Tensor) -> Tensor:
        output = unwritten(maps, (len(rois), maps.shape[1], *size))
        extension.prroi_pool_forward(maps, rois, output, **options)
        return output

    def backward(grad: Tensor, maps: Tensor, rois: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(maps), torch.zeros_like(rois)]
        extension.prroi_pool_backward(grad, rois, grads[0], **options)
        if learns_boxes:
            given = forward(maps, rois), grad, maps, rois
            extension.prroi_pool_coor_backward(*given, grads[1], **options)
        return grads

    def pool(rois: Tensor) -> Tensor:
        return differentiable(forward, backward, features.float(), rois).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, _EVERY_PIXEL, _upright_sides)


def _deformed_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    offset: Tensor | None,
    size: _Size,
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
            _upright_sides,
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
    size: _Size,
    scale: float,
    ratio: int,
    gamma: float,
) -> Tensor:
    shifts = boxes.new_zeros(len(boxes), 2, *size) if offset is None else packed(offset.detach())
    lost = ~shifts.isfinite().all(1, keepdim=True)  # mmcv would turn a NaN into an index.
    shifts = shifts.masked_fill(lost, 0)
    options = _bins(size, scale) | {"sampling_ratio": max(ratio, 0), "gamma": gamma}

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

    return pool_safely(pool, features, images, boxes, scale, ratio, _upright_sides)
