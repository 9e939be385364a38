"""OpenPCDet's tests of points in 3D boxes, and its pooling of their features into voxels."""

from torch import Tensor

from compat._extensions.openpcdet._boxes import CPU_MARGIN, GPU_MARGIN, from_the_bottom
from compat._extensions.openpcdet._buffers import fill
from compat._extensions.openpcdet._voxel_pooling import backward, pool
from compat._ops.points.in_boxes import points_in_boxes_all, points_in_boxes_part

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_box: Tensor) -> int:
    """Fill `first_box` with the first box that holds each point, or with -1, and return 1.

    `boxes` is `[batch, boxes, 7]`, `points` `[batch, points, 3]` and `first_box` `[batch, points]`.
    """
    fill(first_box=(first_box, points_in_boxes_part(points, from_the_bottom(boxes, GPU_MARGIN))))
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, flags: Tensor) -> int:
    """Fill `flags`, `[boxes, points]`, with 1 where a box holds a point, else 0, and return 1."""
    inside = points_in_boxes_all(points[None], from_the_bottom(boxes, CPU_MARGIN)[None])
    fill(flags=(flags, inside[0].T))
    return 1


def forward(
    rois: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    members: Tensor,
    pooled: Tensor,
    method: int,
) -> int:
    """Fill `pooled` with the features of the points in each voxel of each RoI, and return 1.

    Args:
        rois: `[rois, 7]`.
        points: `[points, 3]`.
        features: `[points, channels]`.
        argmax: The tensor by which `backward` finds this call. It is not written.
        members: `[rois, x, y, z, most points of a voxel]`. Only its shape is read.
        pooled: `[rois, x, y, z, channels]`.
        method: 0 for the maximum, and 1 for the mean.
    """
    return pool(from_the_bottom(rois), points, features, argmax, members, pooled, method)
