"""The ops that sample a map at points on its own boxes."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    largest_magnitude,
    linear,
    packed,
    unfit,
    unfit_atomic_sums,
)
from compat.backends.upstream._mmcv_launch import extension, on_a_gpu
from compat.backends.upstream.rois._screening import FAR, unfit_scale


def _rotated_declines(features: Tensor, boxes: Tensor, scale: float, points: int) -> Iterator[str]:
    reasons = [
        *unfit(features, boxes, on_cpu=True, on_npu="rotated_feature_align_backward_npu"),
        *unfit_atomic_sums(),
        *unfit_scale(scale),
    ]
    if not reasons and not on_a_gpu(boxes) and not (boxes.abs() < 2**24).all():
        reasons.append("a box is huge or not finite")
    yield from reasons


@backend.kernel(
    "rotated_feature_align",
    declines=_rotated_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; no huge or non-finite box, unless on a GPU",
)
def rotated_feature_align(features: Tensor, boxes: Tensor, scale: float, points: int) -> Tensor:
    options: dict[str, Any] = {"spatial_scale": scale, "points": points}
    if on_a_gpu(boxes):
        boxes = _finite(boxes, points)
    return linear("rotated_feature_align", features, [packed(boxes)], features.shape, **options)


def _finite(boxes: Tensor, points: int) -> Tensor:
    """Boxes with the same samples, but those that were not finite lie off the map."""
    safe = boxes.clamp(-FAR, FAR)
    if points > 1:  # An angle that is not finite makes the width NaN, so the corners go too.
        safe[..., 2].add_(boxes[..., 4] * 0)
    return safe.nan_to_num_(FAR)


def _is_ordinary(features: Tensor, boxes: Tensor) -> bool:
    """It waits for the device: only a second run could show where mmcv had skipped a NaN."""
    nan_unless_finite = torch.linalg.vector_norm(features.detach(), torch.inf) * 0
    return largest_magnitude(boxes + nan_unless_finite) < 2**24


def _border_declines(features: Tensor, boxes: Tensor, pool_size: int) -> Iterator[str]:
    made = math.prod(features.shape[:2]) * boxes.shape[1]
    reasons = [*unfit(features, boxes, made=made), *unfit_atomic_sums()]
    if not reasons and not _is_ordinary(features, boxes):
        reasons.append("mmcv's maximum skips NaN, and a value is not finite or a box is huge")
    yield from reasons


@backend.kernel(
    "border_align",
    declines=_border_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; finite features; no huge or non-finite box",
)
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    boxes, shape = packed(boxes), (len(features), features.shape[1] // 4, boxes.shape[1], 4)
    steps = boxes.new_empty(shape, dtype=torch.int32)

    def forward(maps: Tensor) -> Tensor:
        output = maps.new_empty(shape)
        extension.border_align_forward(maps, boxes, output, steps, pool_size=pool_size)
        return output

    def backward(grad: Tensor, maps: Tensor) -> list[Tensor]:
        # For a sample off the map, mmcv adds 0 at row -1 and column -1. That must be our memory.
        before = maps.shape[3] + 1
        total = maps.new_zeros(before + maps.numel())[before:].view_as(maps)
        extension.border_align_backward(grad, boxes, steps, total, pool_size=pool_size)
        return [total]

    return differentiable(forward, backward, features.float()).to(features.dtype)
