"""Masked convolution, as in Guided Anchoring."""

from typing import Any, cast

from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.masked import masked_conv
from compat.mmcv.ops._function import Function, applied, is_altered
from compat.mmcv.ops._symbolics import one_node

__all__ = ["MaskedConv2d", "MaskedConv2dFunction", "masked_conv2d"]


@applied
def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: IntOrPair = 0,
    stride: IntOrPair = 1,
) -> Tensor:
    """Convolve feature maps where a mask is positive, and give 0 at the other output pixels.

    `features`, `weight` and `bias` get gradients.

    Args:
        features: `[batch, in_channels, height, width]`.
        mask: `[batch, out height, out width]`, of booleans or numbers. It only selects pixels, and
            does not scale them.
        weight: `[out_channels, in_channels, kernel rows, kernel columns]`.
        bias: `[out_channels]`, or `None`. It too is left out where the mask is not positive.
        padding: The zeros on each side, as `(y, x)` or one number for both.
        stride: The step between windows, likewise.

    Returns:
        `[batch, out_channels, out height, out width]`, in the dtype of `features` or of autocast.
    """
    return masked_conv(features, mask, weight, bias, padding, stride, 1, 1)


class MaskedConv2d(nn.Conv2d):
    """A convolution layer whose result is 0 outside a mask, if it is given one.

    Its arguments and parameters are those of `torch.nn.Conv2d`, with `padding` in pixels.
    """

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
        """Convolve `input` where `mask` is positive, and give 0 at the other output pixels.

        Args:
            input: `[batch, in_channels, height, width]`.
            mask: `[batch, out height, out width]`, or `None` for a plain convolution.

        Returns:
            `[batch, out_channels, out height, out width]`.
        """
        if mask is None:
            return super().forward(input)
        if is_altered(MaskedConv2dFunction) and self._is_plain():
            return masked_conv2d(input, mask, self.weight, self.bias, cast("Any", self.padding))
        window = cast("Any", self.padding), self.stride, self.dilation
        return masked_conv(input, mask, self.weight, self.bias, *window, self.groups)

    def _is_plain(self) -> bool:
        """Tell whether it has none of the settings that mmcv's layer keeps from its function."""
        return {*self.stride, *self.dilation, self.groups} == {1}


class MaskedConv2dFunction(Function):
    """The autograd function whose `apply` is `masked_conv2d`."""

    apply = staticmethod(masked_conv2d)
    symbolic = one_node("mmcv::MMCVMaskedConv2d", masked_conv2d, "padding_ii stride_i")
