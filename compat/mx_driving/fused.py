"""The older import path of mx_driving's deformable attention."""

from compat.mx_driving import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
    npu_deformable_aggregation,
    npu_multi_scale_deformable_attn_function,
)

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "multi_scale_deformable_attn",
    "npu_deformable_aggregation",
    "npu_multi_scale_deformable_attn_function",
]
