"""The gated activation that models take from flash_attn."""

from torch import Tensor
from torch.nn.functional import silu

__all__ = ["swiglu"]


def swiglu(x: Tensor, y: Tensor) -> Tensor:
    """Return `silu(x) * y`."""
    return silu(x) * y
