"""Correlation, as in FlowNet and PWC-Net."""

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.image.correlation import correlation
from compat.mmcv.ops._function import Function

__all__ = ["Correlation", "CorrelationFunction"]

_SETTINGS = ("kernel_size", "max_displacement", "stride", "padding", "dilation", "dilation_patch")


class Correlation(nn.Module):
    """Gives `[batch, side, side, height, width]`, for a side of `2 * max_displacement + 1`."""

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
        return correlation(input1, input2, *[getattr(self, name) for name in _SETTINGS])

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in _SETTINGS)


class CorrelationFunction(Function):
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
        return correlation(
            input1, input2, kernel_size, max_displacement, stride, padding, dilation, dilation_patch
        )
