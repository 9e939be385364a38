"""The pooling of the points in each box, which only mmdet3d 1.0.0rc0 builds."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._ops._checks.tensors import check_floats
from compat._ops.points.box_pool import roipoint_pool3d

__all__ = ["forward"]


def forward(xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor) -> int:
    """Do as OpenPCDet's `roipoint_pool3d_cuda.forward` does, for boxes with z at the bottom."""
    check_floats("pooled", pooled, "batch", "boxes", "samples", "channels")
    found, empty = roipoint_pool3d(xyz.detach(), features.detach(), boxes, pooled.shape[2])
    fill(pooled=(pooled, found), is_empty=(is_empty, empty))
    return 1
