"""mmdet3d's three nearest neighbours and interpolation, which are OpenPCDet's."""

from compat._extensions.openpcdet.pointnet2_batch_cuda import (
    three_interpolate_grad_wrapper,
    three_interpolate_wrapper,
    three_nn_wrapper,
)

__all__ = ["three_interpolate_grad_wrapper", "three_interpolate_wrapper", "three_nn_wrapper"]
