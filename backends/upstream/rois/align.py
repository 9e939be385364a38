"""RoIAlign by mmcv, upright, rotated and along curves, and deformable RoI pooling."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import is_capturing
from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import contiguous_float, new_result, run_linear_op
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.rois._pooling import Size, bin_options, pooled_values, upright_sides
from compat.backends.upstream.rois._screening import (
    SCALE_IN_RANGE,
    ordinary_rois_off_a_gpu,
    pool_safely,
)

_HUGE_ROI_NOTE = "on a GPU, a huge RoI without a sampling ratio is an error"


def _rotated_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:4]


def _curved_sides(curves: Tensor) -> Tensor:
    points = torch.unflatten(curves, 1, (8, 2))
    return points.amax(1) - points.amin(1)


def _pooled(
    name: str, features: Tensor, size: Size, options: dict[str, Any], rois: Tensor
) -> Tensor:
    return run_linear_op(name, features, [rois], (len(rois), features.shape[1], *size), **options)


@mmcv_kernel(
    "roi_align",
    on_cpu=True,
    on_npu="roi_align_backward_npu",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[
        # mmcv's maximum skips NaN, and is -3e38 in a bin without samples.
        Limit("average pooling", lambda largest: not largest),
        SCALE_IN_RANGE,
        ordinary_rois_off_a_gpu(upright_sides),
    ],
    **after_triton(note=_HUGE_ROI_NOTE),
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
        **bin_options(size, scale, "aligned"),
        "sampling_ratio": max(ratio, 0),
        "pool_mode": 1,
        "aligned": aligned,
    }

    def forward(rois: Tensor, maps: Tensor) -> Tensor:
        output = new_result(maps, (len(rois), shape[1], *size))
        mmcv_extension.roi_align_forward(maps, rois, output, unused, unused, **options)
        return output

    def backward(rois: Tensor, grad: Tensor) -> list[Tensor]:
        grad_maps = grad.new_zeros(shape)
        mmcv_extension.roi_align_backward(grad, rois, unused, unused, grad_maps, **options)
        return [grad_maps]

    def pool(rois: Tensor) -> Tensor:
        pair = partial(forward, rois), partial(backward, rois)
        return differentiable(*pair, features.float(), keeps_inputs=False).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, ratio, upright_sides)


def _rotated_declines(features: Tensor, *_: Any) -> Iterator[str]:
    if is_capturing(features.device):
        yield "mmcv launches it on the default stream, outside the CUDA graph"
    yield from declines_if_deterministic()


@mmcv_kernel(
    "roi_align_rotated",
    on_cpu=True,
    declines=_rotated_declines,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE, ordinary_rois_off_a_gpu(_rotated_sides)],
    note=_HUGE_ROI_NOTE,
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
    options = bin_options(size, scale) | {
        "sampling_ratio": max(ratio, 0),
        "aligned": aligned,
        "clockwise": clockwise,
    }
    pool = partial(_pooled, "roi_align_rotated", features, size, options)
    return pool_safely(pool, features, images, boxes, scale, ratio, _rotated_sides)


@mmcv_kernel(
    "riroi_align_rotated",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE],
    note=_HUGE_ROI_NOTE,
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
    options = bin_options(size, scale) | {
        "num_samples": max(ratio, 0),
        "num_orientations": orientations,
        "clockwise": clockwise,
    }
    pool = partial(_pooled, "riroi_align_rotated", features, size, options)
    return pool_safely(pool, features, images, boxes, scale, ratio, _rotated_sides)


@mmcv_kernel(
    "bezier_align",
    on_cpu=True,
    new_function="bezier_align_forward",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE, ordinary_rois_off_a_gpu(_curved_sides, "curves")],
    note=_HUGE_ROI_NOTE,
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
    options = bin_options(size, scale, "aligned") | {
        "sampling_ratio": max(ratio, 0),
        "aligned": aligned,
    }
    pool = partial(_pooled, "bezier_align", features, size, options)
    return pool_safely(pool, features, images, curves, scale, ratio, _curved_sides)


def _offset_is_fixed(offset: Tensor | None) -> bool:
    return offset is None or not (offset.requires_grad and torch.is_grad_enabled())


@mmcv_kernel(
    "deform_roi_pool",
    on_npu="deform_roi_pool_backward_npu",
    inputs="features boxes",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[
        # mmcv's gradient of the offsets is wrong within a pixel of the map's edge.
        Limit("offsets that need no gradient", _offset_is_fixed),
        SCALE_IN_RANGE,
        ordinary_rois_off_a_gpu(upright_sides),
    ],
    note=_HUGE_ROI_NOTE,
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
    shifts = (
        boxes.new_zeros(len(boxes), 2, *size)
        if offset is None
        else contiguous_float(offset.detach())
    )
    lost = ~shifts.isfinite().all(1, keepdim=True)  # mmcv would turn a NaN into an index.
    shifts = shifts.masked_fill(lost, 0)
    options = bin_options(size, scale) | {"sampling_ratio": max(ratio, 0), "gamma": gamma}

    def forward(rois: Tensor, maps: Tensor) -> Tensor:
        output = new_result(maps, (len(rois), maps.shape[1], *size))
        mmcv_extension.deform_roi_pool_forward(maps, rois, shifts, output, **options)
        return output

    def backward(rois: Tensor, grad: Tensor, maps: Tensor) -> list[Tensor]:
        grad_maps, grad_shifts = torch.zeros_like(maps), torch.zeros_like(shifts)
        mmcv_extension.deform_roi_pool_backward(
            grad, maps, rois, shifts, grad_maps, grad_shifts, **options
        )
        return [grad_maps]

    def pool(rois: Tensor) -> Tensor:
        pooled = differentiable(partial(forward, rois), partial(backward, rois), features.float())
        return (pooled if offset is None else pooled.masked_fill_(lost, 0)).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, ratio, upright_sides)
