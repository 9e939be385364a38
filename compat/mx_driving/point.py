"""The older import path of mx_driving's ops on points and voxels."""

from compat.mx_driving.modules.voxelization import Voxelization
from compat.mx_driving.ops.bev_pool import bev_pool
from compat.mx_driving.ops.bev_pool_v2 import bev_pool_v2
from compat.mx_driving.ops.bev_pool_v3 import bev_pool_v3
from compat.mx_driving.ops.furthest_point_sampling import (
    furthest_point_sampling,
    npu_furthest_point_sampling,
)
from compat.mx_driving.ops.furthest_point_sampling_with_dist import furthest_point_sample_with_dist
from compat.mx_driving.ops.group_points import group_points, npu_group_points
from compat.mx_driving.ops.npu_dynamic_scatter import npu_dynamic_scatter
from compat.mx_driving.ops.voxel_pooling_train import npu_voxel_pooling_train
from compat.mx_driving.ops.voxelization import voxelization

__all__ = [
    "Voxelization",
    "bev_pool",
    "bev_pool_v2",
    "bev_pool_v3",
    "furthest_point_sample_with_dist",
    "furthest_point_sampling",
    "group_points",
    "npu_dynamic_scatter",
    "npu_furthest_point_sampling",
    "npu_group_points",
    "npu_voxel_pooling_train",
    "voxelization",
]
