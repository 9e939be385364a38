import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat.backends._corrections.rois import unfit_rois, with_images
from compat.backends._paired import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    linear,
    packed,
    unfit,
    unfit_atomic_sums,
)

_ROI_LIMITS = f"{LIMITS}; no reversed, huge or non-finite RoI"
_Size = tuple[int, int]


def _unfit_to_sample(
    features: Tensor,
    boxes: Tensor,
    size: _Size,
    sides: Tensor,
    on_cpu: bool = False,
    on_npu: str = "",
) -> Iterator[str]:
    made = len(boxes) * features.shape[1] * math.prod(size)
    reasons = [
        *unfit(features, boxes, made=made, on_cpu=on_cpu, on_npu=on_npu),
        *unfit_atomic_sums(),
    ]
    yield from reasons or unfit_rois(features, boxes, sides)


def _sides(boxes: Tensor, scale: float) -> Tensor:
    return boxes[:, 2:] * scale - boxes[:, :2] * scale


def _pooled(name: str, features: Tensor, rois: Tensor, size: _Size, **options: Any) -> Tensor:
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
        sides = _sides(boxes, scale)
        yield from _unfit_to_sample(features, boxes, size, sides, True, "roi_align_backward_npu")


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
    rois, shape, unused = with_images(images, boxes), features.shape, boxes.new_empty(0)
    options = {
        **_bins(size, scale, "aligned"),
        "sampling_ratio": max(ratio, 0),
        "pool_mode": 1,
        "aligned": aligned,
    }

    def forward(maps: Tensor) -> Tensor:
        output = maps.new_zeros(len(rois), shape[1], *size)
        extension().roi_align_forward(maps, rois, output, unused, unused, **options)
        return output

    def backward(grad: Tensor, _: Tensor) -> list[Tensor]:
        total = grad.new_zeros(shape)
        extension().roi_align_backward(grad, rois, unused, unused, total, **options)
        return [total]

    return differentiable(forward, backward, features.float()).to(features.dtype)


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
    extension().roi_pool_forward(ordered, rois, output, pixels, **_bins(size, scale))
    planes = images[:, None] * channels + torch.arange(channels, device=images.device)
    places = planes[:, :, None, None] * (height * width) + pixels.clamp(0, height * width - 1)
    values = maps.flatten().index_select(0, places.flatten()).view_as(output)
    return torch.where((pixels >= 0) & finite[:, :, None, None], values, 0).to(features.dtype)


def _rotated_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: _Size,
    scale: float,
    *_: Any,
    on_cpu: bool = False,
) -> Iterator[str]:
    return _unfit_to_sample(features, boxes, size, boxes[:, 2:4] * scale, on_cpu)


@backend.kernel(
    "roi_align_rotated",
    declines=partial(_rotated_declines, on_cpu=True),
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
    return _pooled("roi_align_rotated", features, with_images(images, boxes), size, **options)


@backend.kernel(
    "riroi_align_rotated",
    declines=_rotated_declines,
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
    return _pooled("riroi_align_rotated", features, with_images(images, boxes), size, **options)


def _bezier_declines(
    features: Tensor, images: Tensor, curves: Tensor, size: _Size, scale: float, *_: Any
) -> Iterator[str]:
    points = torch.unflatten(curves * scale, 1, (8, 2))
    return _unfit_to_sample(features, curves, size, points.amax(1) - points.amin(1), True)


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
    return _pooled("bezier_align", features, with_images(images, curves), size, **options)


def _precise_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float
) -> Iterator[str]:
    return _unfit_to_sample(features, boxes, size, _sides(boxes, scale))


@backend.kernel(
    "prroi_pool", declines=_precise_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_ROI_LIMITS
)
def prroi_pool(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float
) -> Tensor:
    options, learns_boxes = _bins(size, scale), boxes.requires_grad

    def forward(maps: Tensor, rois: Tensor) -> Tensor:
        output = maps.new_zeros(len(rois), maps.shape[1], *size)
        extension().prroi_pool_forward(maps, rois, output, **options)
        return output

    def backward(grad: Tensor, maps: Tensor, rois: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(maps), torch.zeros_like(rois)]
        extension().prroi_pool_backward(grad, rois, grads[0], **options)
        if learns_boxes:
            given = forward(maps, rois), grad, maps, rois
            extension().prroi_pool_coor_backward(*given, grads[1], **options)
        return grads

    inputs = features.float(), with_images(images, boxes)
    return differentiable(forward, backward, *inputs).to(features.dtype)


def _deformed_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    offset: Tensor | None,
    size: _Size,
    scale: float,
    *_: Any,
) -> Iterator[str]:
    sides, function = _sides(boxes, scale), "deform_roi_pool_backward_npu"
    if offset is not None and offset.requires_grad and torch.is_grad_enabled():
        yield "mmcv's gradient of the offsets is wrong within a pixel of the map's edge"
    elif reasons := list(_unfit_to_sample(features, boxes, size, sides, on_npu=function)):
        yield from reasons
    elif offset is not None and not offset.isfinite().all():
        yield "an offset is not finite"


@backend.kernel(
    "deform_roi_pool",
    declines=_deformed_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{_ROI_LIMITS}; finite offsets that need no gradient",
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
    rois = with_images(images, boxes)
    shifts = rois.new_zeros(len(rois), 2, *size) if offset is None else packed(offset.detach())
    options = _bins(size, scale) | {"sampling_ratio": max(ratio, 0), "gamma": gamma}

    def forward(maps: Tensor) -> Tensor:
        output = maps.new_zeros(len(rois), maps.shape[1], *size)
        extension().deform_roi_pool_forward(maps, rois, shifts, output, **options)
        return output

    def backward(grad: Tensor, maps: Tensor) -> list[Tensor]:
        grads = torch.zeros_like(maps), torch.zeros_like(shifts)
        extension().deform_roi_pool_backward(grad, maps, rois, shifts, *grads, **options)
        return [grads[0]]

    return differentiable(forward, backward, features.float()).to(features.dtype)
