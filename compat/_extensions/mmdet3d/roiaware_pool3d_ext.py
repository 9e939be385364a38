"""The tests of points in 3D boxes, and the pooling into their voxels, of mmdet3d 0.x.

A box is (x, y, z of its bottom, width, length, height, yaw). Its length lies along -y at a yaw of
0, and the yaw turns it clockwise. The other arguments are those of release 1.0.0rc0.
"""

import math

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._extensions.mmdet3d import roiaware_pool3d_ext_1_0 as _later
from compat._extensions.openpcdet._voxel_pooling import backward, pool
from compat._ops._checks.tensors import check_floats

__all__ = [
    "backward",
    "forward",
    "points_in_boxes_batch",
    "points_in_boxes_cpu",
    "points_in_boxes_gpu",
]


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    """Fill `first_box`, `[batch, points]`, with the first box that holds each, and return 1."""
    check_floats("boxes", boxes, "batch", "boxes", 7)
    return _later.points_in_boxes_part(_length_first(boxes), points, first_box)


def points_in_boxes_batch(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[batch, points, boxes]`, with 1 where a box holds a point, and return 1."""
    check_floats("boxes", boxes, "batch", "boxes", 7)
    return _later.points_in_boxes_all(_length_first(boxes), points, flags)


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[boxes, points]`, with 1 where a box holds a point, and return 1."""
    check_floats("boxes", boxes, "boxes", 7)
    return _later.points_in_boxes_cpu(_length_first(boxes), points, flags)


def forward(
    rois: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    members: Tensor,
    pooled: Tensor,
    method: int,
) -> int:
    """Fill `pooled`, `[rois, length, width, height, channels]`, as OpenPCDet does, and return 1."""
    check_floats("rois", rois, "rois", 7)
    return pool(_length_first(rois), points, features, argmax, members, pooled, method)


def _length_first(boxes: Tensor) -> Tensor:
    """Return the boxes as our ops take them."""
    x, y, z, width, length, height, yaw = widen(boxes.detach()).unbind(-1)
    return torch.stack([x, y, z, length, width, height, -(yaw + math.pi / 2)], -1)
