"""The tests of points in 3D boxes, and the pooling into their voxels, of mmdet3d 1.0.0rc0.

A box is (x, y, z of its bottom, dx, dy, dz, yaw), and the yaw turns dx from +x towards +y.
"""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._extensions.openpcdet._voxel_pooling import backward
from compat._extensions.openpcdet._voxel_pooling import pool as forward
from compat._ops.points import in_boxes

__all__ = [
    "backward",
    "forward",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
]


def points_in_boxes_part(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    """Fill `first_box` with the first box that holds each point, or with -1, and return 1.

    `boxes` is `[batch, boxes, 7]`, `points` `[batch, points, 3]` and `first_box` `[batch, points]`.
    """
    fill(first_box=(first_box, in_boxes.points_in_boxes_part(points, boxes)))
    return 1


def points_in_boxes_all(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[batch, points, boxes]`, with 1 where a box holds a point, and return 1."""
    fill(flags=(flags, in_boxes.points_in_boxes_all(points, boxes)))
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[boxes, points]`, with 1 where a box holds a point, and return 1."""
    fill(flags=(flags, in_boxes.points_in_boxes_all(points[None], boxes[None])[0].T))
    return 1
