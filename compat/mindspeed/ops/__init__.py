from compat.mindspeed.ops import npu_rotary_position_embedding

__all__ = ["npu_rotary_position_embedding"]
