"""Modulated deformable convolution (DCNv2), in which each tap has an offset and a factor."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv, offset_and_mask
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import DeformableLayer, WithOffsetLayer, fill_with_zeros
from compat.mmcv.ops._symbolics import one_node

__all__ = [
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dFunction",
    "ModulatedDeformConv2dPack",
    "modulated_deform_conv2d",
]


@applied
def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """Convolve feature maps with windows whose taps are each moved by an offset and scaled.

    The taps are sampled as in `deform_conv2d`, and every tensor gets a gradient. As in mmcv,
    `offset` and `mask` may share a height and width that exceed the result's. Each image's first
    values, in flattened order, are then read as if they had the right shape.

    Args:
        input: `[batch, in_channels, height, width]`.
        offset: `[batch, deform_groups * taps * 2, out height, out width]`, with y before x, as for
            `deform_conv2d`.
        mask: Each tap's factor, `[batch, deform_groups * taps, out height, out width]`, used as
            given. The channels are in the order `(deform group, kernel row, kernel column)`.
        weight: `[out_channels, in_channels // groups, kernel rows, kernel columns]`.
        bias: `[out_channels]`, or `None`.
        stride: The step between windows, as `(y, x)` or one number for both.
        padding: The zeros on each side, likewise.
        dilation: The step between a window's taps before they move, likewise.
        groups: The number of groups of channels that are convolved separately.
        deform_groups: The number of groups of consecutive input channels that each have their own
            offsets and mask.

    Returns:
        `[batch, out_channels, out height, out width]`, the size of a plain convolution's result, in
        the dtype of `input` or of autocast.
    """
    return deform_conv(
        input, offset, mask, weight, bias, stride, padding, dilation, groups, deform_groups
    )


class ModulatedDeformConv2d(DeformableLayer):
    """A layer that convolves with given offsets and factors, by `modulated_deform_conv2d`.

    It takes the arguments of `DeformConv2d`, apart from `im2col_step`. Here `bias` may be true, and
    is by default, which gives the layer a learnt bias.
    """

    bias: nn.Parameter | None

    @renamed_keywords(deformable_groups="deform_groups")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        deform_groups: int = 1,
        bias: bool | str = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deform_groups
        )
        self.weight = nn.Parameter(torch.empty(self._weight_shape()))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.init_weights()

    def init_weights(self) -> None:
        """Zero the bias, and draw the weight uniformly up to `±1 / sqrt(in_channels * taps)`."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        """Convolve `x` with moved, scaled taps, to `[batch, out_channels, out height, out width]`.

        Args:
            x: `[batch, in_channels, height, width]`.
            offset: `[batch, deform_groups * taps * 2, out height, out width]`, with y before x, as
                for `deform_conv2d`.
            mask: Each tap's factor, `[batch, deform_groups * taps, out height, out width]`.
        """
        return modulated_deform_conv2d(
            x, offset, mask, self.weight, self.bias, *self._conv_options()
        )


class ModulatedDeformConv2dPack(ModulatedDeformConv2d, WithOffsetLayer):
    """A deformable convolution layer that predicts its offsets and mask, `"DCNv2"` in configs.

    It takes the arguments of `ModulatedDeformConv2d`. `conv_offset` is a plain convolution with the
    same window. The first two thirds of its channels are the offsets, which start at 0, and the
    sigmoid of the rest is the mask, which starts at 0.5.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = self._make_offset_conv(values_per_tap=3)
        self.init_weights()

    def init_weights(self) -> None:
        """Reset the weight and bias, and zero the convolution that predicts offsets and mask."""
        super().init_weights()
        if hasattr(self, "conv_offset"):  # The base class calls this before there is one.
            fill_with_zeros(self.conv_offset.parameters())

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Convolve `x` with predicted offsets and mask.

        Args:
            x: `[batch, in_channels, height, width]`.

        Returns:
            `[batch, out_channels, out height, out width]`.
        """
        return super().forward(x, *offset_and_mask(self.conv_offset(x)))


class ModulatedDeformConv2dFunction(Function):
    """The autograd function whose `apply` is `modulated_deform_conv2d`."""

    apply = staticmethod(modulated_deform_conv2d)
    symbolic = one_node(
        "mmcv::MMCVModulatedDeformConv2d",
        modulated_deform_conv2d,
        "stride_ii padding_ii dilation_ii groups_i deform_groups_i",
    )
