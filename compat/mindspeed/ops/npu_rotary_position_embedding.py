from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.transformer.rotary import rotary

__all__ = ["npu_rotary_position_embedding"]


def npu_rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """`x * cos + R(x) * sin`. Mode 0 pairs the halves of the last axis, and 1 its neighbours."""
    if mode not in (0, 1):
        raise RuntimeError(f"mode must be 0 or 1, not {mode!r}")
    try:
        check_shape("x", x, "any", "any", "any", "channels")
        check_shape("cos", cos, "1 or x's", "1 or x's", "1 or x's", x.shape[3])
        return rotary(x, cos, sin, mode == 1)
    except (TypeError, ValueError) as error:  # MindSpeed's callers expect this type.
        raise RuntimeError(str(error)) from error
