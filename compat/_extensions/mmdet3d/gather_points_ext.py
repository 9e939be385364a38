"""mmdet3d's gathering of points' features, which is OpenPCDet's."""

from compat._extensions.openpcdet.pointnet2_batch_cuda import (
    gather_points_grad_wrapper,
    gather_points_wrapper,
)

__all__ = ["gather_points_grad_wrapper", "gather_points_wrapper"]
