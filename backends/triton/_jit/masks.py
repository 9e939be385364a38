"""Masks that every release of Triton takes."""

import triton
import triton.language as tl


@triton.jit
def _only_if(condition, mask):
    """Return `condition & mask` for a scalar, which Triton 3.9's interpreter makes an int32."""
    return tl.where(condition, mask, False)
