"""BEVDepth's voxel pooling, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.scatter.bev_grids import pool_columns
from compat._shared.function import Function

__all__ = ["AdsVoxelPoolingFunction", "npu_voxel_pooling_train"]


def npu_voxel_pooling_train(
    geom_xyz: Tensor, input_features: Tensor, voxel_num: Sequence[int] | Tensor
) -> Tensor:
    """Return the sum of the points in each column of voxels, as `[batch, channels, y, x]`.

    Args:
        geom_xyz: Each point's voxel, as integers (x, y, z), `[batch, ..., 3]`. A point outside the
            grid along any axis is dropped.
        input_features: The same points' features, `[batch, ..., channels]`. They get a gradient.
        voxel_num: The grid's size along x, y and z.
    """
    return pool_columns(geom_xyz, input_features, voxel_num).permute(0, 3, 1, 2)


class AdsVoxelPoolingFunction(Function):
    """The class form of `npu_voxel_pooling_train`, which is called through `apply`."""

    apply = staticmethod(npu_voxel_pooling_train)
    """Call `npu_voxel_pooling_train` with the same arguments."""
