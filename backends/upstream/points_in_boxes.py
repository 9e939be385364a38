import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._corrections.points_in_boxes import all_boxes, first_box
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    extension,
    unfit,
    unfit_launch,
)

_LIMITS = f"{LIMITS}; 65,535 samples of 2^20 points"


def _declines(points: Tensor, boxes: Tensor) -> Iterator[str]:
    yield from unfit(points, boxes, made=math.prod(points.shape[:2]) * boxes.shape[1])
    yield from unfit_launch(*points.shape[:2])


def _flags(points: Tensor, boxes: Tensor) -> Tensor:
    flags = points.new_zeros(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    with torch.cuda.device_of(points):
        extension().points_in_boxes_all_forward(boxes, points, flags)
    return flags


@backend.kernel(
    "points_in_boxes_all", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return all_boxes(_flags, points, boxes)


@backend.kernel(
    "points_in_boxes_part", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return first_box(_flags, points, boxes)
