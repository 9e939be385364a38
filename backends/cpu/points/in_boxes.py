"""Finds which 3D boxes hold which points, in C++."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.in_boxes import new_result
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.points._layout import cloud_and_queries


@backend.kernel("points_in_boxes_all")
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _in_boxes(points, boxes, False)


@backend.kernel("points_in_boxes_part")
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return _in_boxes(points, boxes, True)


@library_op("points_in_boxes", fake=new_result)
def _in_boxes(points: Tensor, boxes: Tensor, first_only: bool) -> Tensor:
    found, _ = native().points_in_boxes(*cloud_and_queries(points, boxes), first_only)
    return found
