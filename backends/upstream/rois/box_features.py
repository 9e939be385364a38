"""mmcv's ops that sample a map at points on its own boxes."""

import math
from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv import contiguous_float, largest_magnitude, run_linear_op
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu
from compat.backends.upstream.rois._screening import FAR_OFF, SCALE_IN_RANGE


@mmcv_kernel(
    "rotated_feature_align",
    on_cpu=True,
    on_npu="rotated_feature_align_backward_npu",
    declines=declines_if_deterministic,
    limits=[
        SCALE_IN_RANGE,
        Limit(
            "no huge or non-finite box, unless on a GPU",
            lambda boxes: on_a_gpu(boxes) or (boxes.abs() < 2**24).all(),
        ),
    ],
)
def rotated_feature_align(features: Tensor, boxes: Tensor, scale: float, points: int) -> Tensor:
    options: dict[str, Any] = {"spatial_scale": scale, "points": points}
    if on_a_gpu(boxes):
        boxes = _finite(boxes, points)
    return run_linear_op(
        "rotated_feature_align", features, [contiguous_float(boxes)], features.shape, **options
    )


def _finite(boxes: Tensor, points: int) -> Tensor:
    """Return boxes with the same samples, but those that were not finite now lie off the map."""
    safe = boxes.clamp(-FAR_OFF, FAR_OFF)
    if points > 1:  # An angle that is not finite makes the width NaN, so the corners go too.
        safe[..., 2].add_(boxes[..., 4] * 0)
    return safe.nan_to_num_(FAR_OFF)


def _is_ordinary(features: Tensor, boxes: Tensor) -> bool:
    """Tell whether the features are finite, and the boxes finite and not huge.

    It waits for the device: only a second run could show where mmcv's maximum had skipped a NaN.
    """
    nan_unless_finite = torch.linalg.vector_norm(features.detach(), torch.inf) * 0
    return largest_magnitude(boxes + nan_unless_finite) < 2**24


@mmcv_kernel(
    "border_align",
    declines=declines_if_deterministic,
    values_made=lambda features, boxes: math.prod(features.shape[:2]) * boxes.shape[1],
    limits=[Limit("finite features, and no huge or non-finite box", _is_ordinary)],
    **after_triton(),
)
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    boxes, shape = (
        contiguous_float(boxes),
        (len(features), features.shape[1] // 4, boxes.shape[1], 4),
    )
    steps = boxes.new_empty(shape, dtype=torch.int32)

    def forward(maps: Tensor) -> Tensor:
        output = maps.new_empty(shape)
        mmcv_extension.border_align_forward(maps, boxes, output, steps, pool_size=pool_size)
        return output

    def backward(grad: Tensor, maps: Tensor) -> list[Tensor]:
        # For a sample off the map, mmcv adds 0 at row -1 and column -1. That must be our memory.
        before = maps.shape[3] + 1
        grad_maps = maps.new_zeros(before + maps.numel())[before:].view_as(maps)
        mmcv_extension.border_align_backward(grad, boxes, steps, grad_maps, pool_size=pool_size)
        return [grad_maps]

    return differentiable(forward, backward, features.float()).to(features.dtype)
