import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import LIMITS, UP_TO_FLOAT32, unfit, unfit_launch
from compat.backends.upstream._mmcv_launch import extension
from compat.backends.upstream.points._heights import with_whole_heights

_LIMITS = f"{LIMITS}; 65,535 samples of 2^20 points and boxes"


def _declines(points: Tensor, boxes: Tensor, made: int = 0) -> Iterator[str]:
    yield from unfit(points, boxes, made=made)
    yield from unfit_launch(len(points), max(points.shape[1], boxes.shape[1]))


def _table_declines(points: Tensor, boxes: Tensor) -> Iterator[str]:
    return _declines(points, boxes, made=math.prod(points.shape[:2]) * boxes.shape[1])


@backend.kernel(
    "points_in_boxes_all",
    declines=_table_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=_LIMITS,
)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    flags = points.new_zeros(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    points, boxes = with_whole_heights(points, boxes)
    extension.points_in_boxes_all_forward(boxes, points, flags)
    return flags


@backend.kernel(
    "points_in_boxes_part", declines=_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=_LIMITS
)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    first = points.new_full(points.shape[:2], -1, dtype=torch.int32)
    points, boxes = with_whole_heights(points, boxes)
    extension.points_in_boxes_part_forward(boxes, points, first)
    return first
