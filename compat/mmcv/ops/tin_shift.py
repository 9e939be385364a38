"""The shift of Temporal Interlacing Networks."""

from torch import Tensor, nn

from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function

__all__ = ["TINShift", "TINShiftFunction", "tin_shift"]


def tin_shift(input: Tensor, shift: Tensor) -> Tensor:
    """Delay `[batch, frames, channels, pixels]` by `[batch, groups of channels]` frames."""
    return rearrange.tin_shift(input, shift)


class TINShift(nn.Module):
    def forward(self, input: Tensor, shift: Tensor) -> Tensor:
        return tin_shift(input, shift)


class TINShiftFunction(Function):
    apply = staticmethod(tin_shift)
