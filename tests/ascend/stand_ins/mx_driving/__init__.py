"""A stand-in for mx_driving. Like the real one, importing it patches torch."""

from torch_npu.contrib import transfer_to_npu  # noqa: F401

from .ops import sparse_functional  # noqa: F401
from .ops.multi_scale_deformable_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn,
)

__all__ = ["MultiScaleDeformableAttnFunction", "multi_scale_deformable_attn"]
