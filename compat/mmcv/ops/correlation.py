"""The correlation of two feature maps, which is the cost volume of FlowNet and PWC-Net."""

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.image.correlation import correlation
from compat.mmcv.ops._function import Function

__all__ = ["Correlation", "CorrelationFunction"]

_SETTINGS = ("kernel_size", "max_displacement", "stride", "padding", "dilation", "dilation_patch")


class Correlation(nn.Module):
    """A layer that compares each window of one feature map with displaced windows of another.

    A comparison is the sum of the products over the window and the channels, and is not divided by
    their number. Zeros surround both maps. Every setting but `max_displacement` is a pair `(y, x)`
    or one number for both.

    Args:
        kernel_size: The size of a window.
        max_displacement: The number of displacements to each side, along each axis.
        stride: The step between windows.
        padding: The zeros on each side of the maps.
        dilation: The step between a window's taps.
        dilation_patch: The step between displacements, in pixels.
    """

    def __init__(
        self,
        kernel_size: IntOrPair = 1,
        max_displacement: int = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.dilation_patch = dilation_patch

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Return the comparison of each window of `input1` with each displaced one of `input2`.

        Args:
            input1: `[batch, channels, height, width]`.
            input2: The maps that are displaced, in the same shape. Both inputs get gradients.

        Returns:
            `[batch, side, side, out height, out width]`, where `side` is `2 * max_displacement + 1`
            and the output's size is a convolution's. Entry `(i, j)` of the two sides reads `input2`
            at `i - max_displacement` steps down and `j - max_displacement` steps to the right.
        """
        return CorrelationFunction.apply(
            input1, input2, *[getattr(self, name) for name in _SETTINGS]
        )

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in _SETTINGS)


class CorrelationFunction(Function):
    """The autograd function whose `apply` correlates two maps as `Correlation` does."""

    @staticmethod
    def apply(
        input1: Tensor,
        input2: Tensor,
        kernel_size: IntOrPair = 1,
        max_displacement: int = 1,
        stride: IntOrPair = 1,
        padding: IntOrPair = 1,
        dilation: IntOrPair = 1,
        dilation_patch: IntOrPair = 1,
    ) -> Tensor:
        """Return the cost volume that `Correlation` does, but with a default `padding` of 1."""
        return correlation(
            input1, input2, kernel_size, max_displacement, stride, padding, dilation, dilation_patch
        )
