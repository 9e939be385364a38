import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    packed,
    unfit,
    unfit_launch,
)

_LIMITS = f"{LIMITS}; 65,535 samples of 2^20 points"


def _declines(points: Tensor, boxes: Tensor) -> Iterator[str]:
    yield from unfit(points, boxes, made=math.prod(points.shape[:2]) * boxes.shape[1])
    yield from unfit_launch(*points.shape[:2])


@backend.kernel(
    "points_in_boxes_all", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """mmcv tests the footprints alone. It rounds the top and bottom, and takes NaN for inside."""
    points, boxes = packed(points), packed(boxes)
    flat_points, flat_boxes = points.clone(), boxes.clone()
    flat_points[..., 2], flat_boxes[..., 2], flat_boxes[..., 5] = 0, -1, 2
    flags = points.new_zeros(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    with torch.cuda.device_of(points):
        extension().points_in_boxes_all_forward(flat_boxes, flat_points, flags)
    z, bottom, height = points[:, :, None, 2], boxes[:, None, :, 2], boxes[:, None, :, 5]
    return flags.mul_((z >= bottom) & (z <= bottom + height))


@backend.kernel(
    "points_in_boxes_part", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    held, first = points_in_boxes_all(points, boxes).max(2)
    return torch.where(held > 0, first, -1).int()
