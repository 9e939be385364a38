"""mmdet3d's grouping of points' features, which is OpenPCDet's under other names."""

from compat._extensions.openpcdet.pointnet2_batch_cuda import group_points_grad_wrapper as backward
from compat._extensions.openpcdet.pointnet2_batch_cuda import group_points_wrapper as forward

__all__ = ["backward", "forward"]
