"""The first 3D box that holds each point, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.tensors import check_floats
from compat._ops.boxes.layouts import from_the_bottom
from compat._ops.points.in_boxes import points_in_boxes_part
from compat._shared.function import Function

__all__ = ["PointsInBoxFunction", "npu_points_in_box", "points_in_box"]

_MARGIN = 1e-5


def points_in_box(boxes: Tensor, pts: Tensor) -> Tensor:
    """Return the first box that holds each point, or -1, as int32 `[batch, points]`.

    `boxes` is `[batch, boxes, 7]` of (x, y, z, dx, dy, dz, yaw), where z is the box's centre, and
    `pts` is `[batch, points, 3]`. A point on a face is inside.
    """
    check_floats("boxes", boxes, "batch", "boxes", 7)
    return points_in_boxes_part(pts, from_the_bottom(boxes, _MARGIN))


def npu_points_in_box(boxes: Tensor, pt: Tensor) -> Tensor:
    """Return what `points_in_box` does, under its older names."""
    return points_in_box(boxes, pt)


class PointsInBoxFunction(Function):
    """The class form of `points_in_box`, which is called through `apply`."""

    apply = staticmethod(points_in_box)
