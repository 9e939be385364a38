"""The temporal shift of Temporal Interlacing Networks."""

from torch import Tensor, nn

from compat._ops.image import rearrange
from compat.mmcv.ops._function import Function, applied

__all__ = ["TINShift", "TINShiftFunction", "tin_shift"]


@applied
def tin_shift(input: Tensor, shift: Tensor) -> Tensor:
    """Shift each group of a video's channels in time, by its own whole number of frames.

    Frame `t` of the result is frame `t - shift` of the input, or zeros if there is no such frame.

    Args:
        input: `[batch, frames, channels, pixels]`. It gets a gradient.
        shift: `[batch, groups]` in int32 or int64. Each group is `channels / groups` consecutive
            channels, which must be a whole number.

    Returns:
        A tensor with the shape and dtype of `input`.
    """
    return rearrange.tin_shift(input, shift)


class TINShift(nn.Module):
    """A layer that shifts each group of a video's channels in time, by `tin_shift`."""

    def forward(self, input: Tensor, shift: Tensor) -> Tensor:
        """Return `input` with each group of channels delayed by its number of frames.

        Args:
            input: `[batch, frames, channels, pixels]`.
            shift: `[batch, groups]` in int32 or int64. A negative shift moves frames earlier.
        """
        return tin_shift(input, shift)


class TINShiftFunction(Function):
    """The autograd function whose `apply` is `tin_shift`."""

    apply = staticmethod(tin_shift)
