"""All the 3D boxes that hold each point, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import in_boxes

__all__ = ["npu_points_in_box_all", "points_in_boxes_all"]


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    """Return int32 flags `[batch, points, boxes]` of the boxes that hold each point.

    `boxes` is `[batch, boxes, 7]` of (x, y, z, dx, dy, dz, yaw), where z is the box's bottom, and
    `pts` is `[batch, points, 3]`. A point on a side face is outside.
    """
    return in_boxes.points_in_boxes_all(pts, boxes)


npu_points_in_box_all = points_in_boxes_all
"""The older name of `points_in_boxes_all`."""
