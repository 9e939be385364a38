"""Which boxes (x, y, z of the bottom, dx, dy, dz, yaw) hold which points."""

from torch import Tensor

from compat._ops.points import in_boxes as _ops

__all__ = ["points_in_boxes_all", "points_in_boxes_cpu", "points_in_boxes_part"]


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """The first box that holds each point, or -1."""
    return _ops.points_in_boxes_part(points, boxes)


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """A flag for each sample, point and box."""
    return _ops.points_in_boxes_all(points, boxes)


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """The same as `points_in_boxes_all`, on any device."""
    return _ops.points_in_boxes_all(points, boxes)
