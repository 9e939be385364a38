"""Finds the points in 3D boxes by mmcv."""

import math

import torch
from torch import Tensor

from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._mmcv_kernel import launch_limit, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.points._heights import with_whole_heights

_LAUNCH = launch_limit(
    "samples",
    "points or boxes",
    lambda points, boxes: (len(points), max(points.shape[1], boxes.shape[1])),
)


@mmcv_kernel(
    "points_in_boxes_all",
    values_made=lambda points, boxes: math.prod(points.shape[:2]) * boxes.shape[1],
    limits=[_LAUNCH],
    **after_triton(),
)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    flags = points.new_zeros(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    points, boxes = with_whole_heights(points, boxes)
    mmcv_extension.points_in_boxes_all_forward(boxes, points, flags)
    return flags


@mmcv_kernel("points_in_boxes_part", limits=[_LAUNCH], **after_triton())
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    first = points.new_full(points.shape[:2], -1, dtype=torch.int32)
    points, boxes = with_whole_heights(points, boxes)
    mmcv_extension.points_in_boxes_part_forward(boxes, points, first)
    return first
