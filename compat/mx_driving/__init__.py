"""The sparse layers and deformable attention of Ascend's mx_driving, on any device.

Importing it patches nothing in torch.
"""

from compat.mx_driving import modules, ops
from compat.mx_driving.modules.sparse_conv import (
    SparseConv3d,
    SparseConvolution,
    SparseInverseConv3d,
    SubMConv3d,
)
from compat.mx_driving.modules.sparse_modules import SparseModule, SparseSequential
from compat.mx_driving.modules.sparse_structure import SparseConvTensor
from compat.mx_driving.ops.bev_pool import bev_pool
from compat.mx_driving.ops.bev_pool_v2 import bev_pool_v2
from compat.mx_driving.ops.bev_pool_v3 import bev_pool_v3
from compat.mx_driving.ops.geometric_kernel_attention import geometric_kernel_attention
from compat.mx_driving.ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
    npu_multi_scale_deformable_attn_function,
)
from compat.mx_driving.ops.npu_deformable_aggregation import (
    deformable_aggregation,
    npu_deformable_aggregation,
)
from compat.mx_driving.ops.voxel_pooling_train import npu_voxel_pooling_train

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
    "bev_pool",
    "bev_pool_v2",
    "bev_pool_v3",
    "deformable_aggregation",
    "geometric_kernel_attention",
    "modules",
    "multi_scale_deformable_attn",
    "npu_deformable_aggregation",
    "npu_multi_scale_deformable_attn_function",
    "npu_voxel_pooling_train",
    "ops",
]
