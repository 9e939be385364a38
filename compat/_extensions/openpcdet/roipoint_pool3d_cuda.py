"""OpenPCDet's pooling of the points in each box, for PointRCNN."""

from torch import Tensor

from compat._extensions.openpcdet._boxes import GPU_MARGIN, from_the_bottom
from compat._extensions.openpcdet._buffers import fill
from compat._ops._checks.tensors import check_floats
from compat._ops.points.box_pool import roipoint_pool3d

__all__ = ["forward"]


def forward(
    xyz: Tensor,
    boxes3d: Tensor,
    pts_feature: Tensor,
    pooled_features: Tensor,
    pooled_empty_flag: Tensor,
) -> int:
    """Fill `pooled_features` with each box's first points, repeated if too few, and return 1.

    Args:
        xyz: `[batch, points, 3]`.
        boxes3d: `[batch, boxes, 7]`.
        pts_feature: `[batch, points, channels]`.
        pooled_features: `[batch, boxes, samples, 3 + channels]`. An empty box gets zeros.
        pooled_empty_flag: `[batch, boxes]`, which gets 1 for an empty box and 0 for the others.
    """
    check_floats("xyz", xyz, "batch", "points", 3)
    check_floats("boxes3d", boxes3d, xyz.shape[0], "boxes", 7)
    check_floats("pts_feature", pts_feature, *xyz.shape[:2], "channels")
    check_floats("pooled_features", pooled_features, *boxes3d.shape[:2], "samples", "channels")
    boxes, count = from_the_bottom(boxes3d, GPU_MARGIN), pooled_features.shape[2]
    pooled, empty = roipoint_pool3d(xyz.detach(), pts_feature.detach(), boxes, count)
    fill(pooled_features=(pooled_features, pooled), pooled_empty_flag=(pooled_empty_flag, empty))
    return 1
