"""BEVDepth's pooling of lifted points into columns of voxels. Its backward is plain torch."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import add_to, check_buffer, fill
from compat._ops._checks.tensors import check_floats, check_shape
from compat._ops.scatter.bev_grids import places_in_columns, pool_columns

__all__ = ["voxel_pooling_forward_wrapper", "voxel_pooling_train_forward_wrapper"]


def voxel_pooling_train_forward_wrapper(
    batch_size: int,
    num_points: int,
    num_channels: int,
    num_voxel_x: int,
    num_voxel_y: int,
    num_voxel_z: int,
    geom_xyz: Tensor,
    input_features: Tensor,
    output_features: Tensor,
    pos_memo: Tensor,
) -> int:
    """Add each point to its column of `output_features`, `[batch, y, x, channels]`, and return 1.

    `pos_memo`, `[batch, points, 3]`, gets the (sample, y, x) of each point inside the grid.
    """
    voxel_num = num_voxel_x, num_voxel_y, num_voxel_z
    check_shape("geom_xyz", geom_xyz, batch_size, num_points, 3)
    check_floats("input_features", input_features, batch_size, num_points, num_channels)
    pooled = pool_columns(geom_xyz, input_features.detach(), voxel_num)
    check_buffer("output_features", output_features, pooled, *pooled.shape)
    check_buffer("pos_memo", pos_memo, geom_xyz, *geom_xyz.shape)
    fill(pos_memo=(pos_memo, places_in_columns(geom_xyz, voxel_num, pos_memo)))
    add_to(output_features=(output_features, pooled))
    return 1


# Its name in `voxel_pooling_ext`, which early releases and their forks have.
voxel_pooling_forward_wrapper = voxel_pooling_train_forward_wrapper
