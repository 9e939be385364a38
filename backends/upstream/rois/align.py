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
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu
from compat.backends.upstream.rois._pooling import Size, bin_options, pooled_values, upright_sides
from compat.backends.upstream.rois._screening import (
    SCALE_IN_RANGE,
    ordinary_rois_off_a_gpu,
    pool_safely,
    reach_of,
)

_HUGE_ROI_NOTE = "on a GPU, a huge RoI without a sampling ratio is an error"


def _rotated_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:4]


def _curved_sides(curves: Tensor) -> Tensor:
    low, high = torch.unflatten(curves, 1, (8, 2)).aminmax(dim=1)
    return high - low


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
    checks_indices=True,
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

    reach = reach_of(features, scale, ratio, upright_sides)
    return pool_safely("roi_align", pool, features, images, boxes, reach)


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
    checks_indices=True,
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
    reach = reach_of(features, scale, ratio, _rotated_sides)
    return pool_safely("roi_align_rotated", pool, features, images, boxes, reach)


@mmcv_kernel(
    "riroi_align_rotated",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE],
    checks_indices=True,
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
    reach = reach_of(features, scale, ratio, _rotated_sides)
    return pool_safely("riroi_align_rotated", pool, features, images, boxes, reach)


@mmcv_kernel(
    "bezier_align",
    on_cpu=True,
    new_function="bezier_align_forward",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE, ordinary_rois_off_a_gpu(_curved_sides, "curves")],
    checks_indices=True,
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
    reach = reach_of(features, scale, ratio, _curved_sides)
    return pool_safely("bezier_align", pool, features, images, curves, reach)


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
    checks_indices=True,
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
    if offset is None:  # The CUDA kernel takes an empty tensor for none.
        shifts = boxes.new_empty(0) if on_a_gpu(boxes) else boxes.new_zeros(len(boxes), 2, *size)
    else:  # mmcv would turn a NaN into an index.
        shifts = contiguous_float(offset.detach())
        is_finite = torch.linalg.vector_norm(shifts, torch.inf, dim=1, keepdim=True) < torch.inf
        shifts = shifts.nan_to_num(0, 0, 0)
    options = bin_options(size, scale) | {"sampling_ratio": max(ratio, 0), "gamma": gamma}

    def forward(rois: Tensor, maps: Tensor) -> Tensor:
        output = new_result(maps, (len(rois), maps.shape[1], *size))
        mmcv_extension.deform_roi_pool_forward(maps, rois, shifts, output, **options)
        return output

    def backward(rois: Tensor, grad: Tensor, maps: Tensor) -> list[Tensor]:
        grad_maps, grad_shifts = torch.zeros_like(maps), torch.empty_like(shifts)  # Unread.
        mmcv_extension.deform_roi_pool_backward(
            grad, maps, rois, shifts, grad_maps, grad_shifts, **options
        )
        return [grad_maps]

    def pool(rois: Tensor) -> Tensor:
        pooled = differentiable(partial(forward, rois), partial(backward, rois), features.float())
        return (pooled if offset is None else pooled.where(is_finite, 0)).to(features.dtype)

    reach = reach_of(features, scale, ratio, upright_sides)
    return pool_safely("deform_roi_pool", pool, features, images, boxes, reach)
