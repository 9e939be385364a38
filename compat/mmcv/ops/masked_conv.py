"""Masked convolution, as in Guided Anchoring."""

from typing import Any, cast

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.masked import masked_conv
from compat.mmcv.ops._function import Function

__all__ = ["MaskedConv2d", "MaskedConv2dFunction", "masked_conv2d"]


def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: IntOrPair = 0,
    stride: IntOrPair = 1,
) -> Tensor:
    """The convolution where `mask`, `[batch, height, width]`, is positive, and 0 elsewhere."""
    return masked_conv(features, mask, weight, bias, padding, stride, 1, 1)


class MaskedConv2d(nn.Conv2d):
    """Without a mask it is a plain convolution."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().forward(input)
        window = cast("Any", self.padding), self.stride, self.dilation
        return masked_conv(input, mask, self.weight, self.bias, *window, self.groups)


class MaskedConv2dFunction(Function):
    apply = staticmethod(masked_conv2d)
