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
from compat.mx_driving.ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
    npu_multi_scale_deformable_attn_function,
)

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
    "modules",
    "multi_scale_deformable_attn",
    "npu_multi_scale_deformable_attn_function",
    "ops",
]
