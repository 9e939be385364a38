"""What the C++ kernels' wrappers share."""

from functools import cache

from compat.backends._shared.compiled import native
from compat.backends._shared.dense import dense

__all__ = ["dense", "has_bfloat16_dot", "native"]


@cache
def has_bfloat16_dot() -> bool:
    """Tell whether this CPU multiplies bfloat16 faster than float32."""
    return bool(native().has_bfloat16_dot())
