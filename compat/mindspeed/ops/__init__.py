"""MindSpeed's fused operators, of which compat offers the rotary embedding."""

from compat.mindspeed.ops import npu_rotary_position_embedding

__all__ = ["npu_rotary_position_embedding"]
