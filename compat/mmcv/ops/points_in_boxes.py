"""The tests of which 3D boxes hold which points."""

from torch import Tensor

from compat._ops.points import in_boxes as _ops

__all__ = ["points_in_boxes_all", "points_in_boxes_cpu", "points_in_boxes_part"]


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """Return the index of the first 3D box that holds each point.

    Args:
        points: `[batch, points, 3]`, each `(x, y, z)`.
        boxes: `[batch, boxes, 7]`, as for `points_in_boxes_all`.

    Returns:
        `[batch, points]` in int32, with -1 for a point that no box holds.
    """
    return _ops.points_in_boxes_part(points, boxes)


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """Return a flag for each point and 3D box that says whether the box holds the point.

    A point on a box's top or bottom face is inside, and one on a side face is outside.

    Args:
        points: `[batch, points, 3]`, each `(x, y, z)`.
        boxes: `[batch, boxes, 7]`, each `(x, y, z, dx, dy, dz, yaw)`, where `(x, y, z)` is the
            centre of the bottom face. The yaw is in radians, and turns the side `dx` from +x
            towards +y.

    Returns:
        `[batch, points, boxes]` in int32, with 1 for inside and 0 for outside.
    """
    return _ops.points_in_boxes_all(points, boxes)


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """Return the flags of `points_in_boxes_all`, on any device in spite of this function's name."""
    return _ops.points_in_boxes_all(points, boxes)
