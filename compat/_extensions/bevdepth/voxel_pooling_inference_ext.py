"""BEVDepth's pooling for prediction, which multiplies depths by features as it adds them up."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import add_to
from compat._ops._checks.tensors import check_shape
from compat._ops.scatter.bev_grids import pool_frustum_columns

__all__ = ["voxel_pooling_inference_forward_wrapper"]


def voxel_pooling_inference_forward_wrapper(
    batch_size: int,
    num_cams: int,
    num_depth: int,
    num_height: int,
    num_width: int,
    num_channels: int,
    num_voxel_x: int,
    num_voxel_y: int,
    num_voxel_z: int,
    geom_xyz: Tensor,
    depth_features: Tensor,
    context_features: Tensor,
    output_features: Tensor,
) -> int:
    """Add each point to its column of `output_features`, `[batch, y, x, channels]`, and return 1.

    `depth_features` is `[batch * cams, depth, height, width]`, and `context_features` has channels
    in the place of depth.
    """
    voxel_num, image = (num_voxel_x, num_voxel_y, num_voxel_z), (num_height, num_width)
    check_shape("geom_xyz", geom_xyz, batch_size, num_cams, num_depth, *image, 3)
    check_shape("context_features", context_features, batch_size * num_cams, num_channels, *image)
    pooled = pool_frustum_columns(geom_xyz, depth_features, context_features, voxel_num)
    add_to(output_features=(output_features, pooled))
    return 1
