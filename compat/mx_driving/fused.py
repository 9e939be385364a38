"""The older import path of mx_driving's fused ops."""

from compat.mx_driving.ops.deform_conv2d import DeformConv2dFunction, deform_conv2d
from compat.mx_driving.ops.fused_bias_leaky_relu import npu_fused_bias_leaky_relu
from compat.mx_driving.ops.modulated_deform_conv2d import (
    ModulatedDeformConv2dFunction,
    modulated_deform_conv2d,
)
from compat.mx_driving.ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
    npu_multi_scale_deformable_attn_function,
)
from compat.mx_driving.ops.npu_add_relu import npu_add_relu
from compat.mx_driving.ops.npu_deformable_aggregation import npu_deformable_aggregation
from compat.mx_driving.ops.npu_max_pool2d import npu_max_pool2d

__all__ = [
    "DeformConv2dFunction",
    "ModulatedDeformConv2dFunction",
    "MultiScaleDeformableAttnFunction",
    "deform_conv2d",
    "modulated_deform_conv2d",
    "multi_scale_deformable_attn",
    "npu_add_relu",
    "npu_deformable_aggregation",
    "npu_fused_bias_leaky_relu",
    "npu_max_pool2d",
    "npu_multi_scale_deformable_attn_function",
]
