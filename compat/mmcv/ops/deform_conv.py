"""Deformable convolution (DCN), in which each tap of each window has its own offset."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._base.errors import BadValueError
from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import DeformableLayer, WithOffsetLayer, fill_with_zeros
from compat.mmcv.ops._symbolics import one_node

__all__ = ["DeformConv2d", "DeformConv2dFunction", "DeformConv2dPack", "deform_conv2d"]


def _refuse_bias(bias: bool) -> None:
    """Raise `ValueError` if a bias is asked for, since this convolution has none."""
    if bias:
        raise BadValueError("bias must be False; only the modulated convolution has one")


@applied
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """Convolve feature maps with windows whose taps are each moved by an offset.

    A tap is one position in the kernel. A moved tap is sampled bilinearly, with zeros around the
    map, and adds 0 if its offset is not finite. All three tensors get gradients.

    Args:
        input: `[batch, in_channels, height, width]`.
        offset: `[batch, deform_groups * taps * 2, out height, out width]`, in the input's pixels.
            The channels are in the order `(deform group, kernel row, kernel column, axis)`, with y
            before x.
        weight: `[out_channels, in_channels // groups, kernel rows, kernel columns]`.
        stride: The step between windows, as `(y, x)` or one number for both.
        padding: The zeros on each side, likewise.
        dilation: The step between a window's taps before they move, likewise.
        groups: The number of groups of channels that are convolved separately.
        deform_groups: The number of groups of consecutive input channels that each have their own
            offsets.
        bias: It must be `False`. Only `modulated_deform_conv2d` has a bias.
        im2col_step: Ignored. It tunes mmcv's kernel.

    Returns:
        `[batch, out_channels, out height, out width]`, the size of a plain convolution's result, in
        the dtype of `input` or of autocast.
    """
    _refuse_bias(bias)
    return deform_conv(
        input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups
    )


class DeformConv2d(DeformableLayer):
    """A deformable convolution layer that takes its offsets as an input, for `deform_conv2d`.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of a window, as `(rows, columns)` or one number for both.
        stride: The step between windows, likewise.
        padding: The zeros on each side, likewise.
        dilation: The step between a window's taps before they move, likewise.
        groups: The number of groups of channels that are convolved separately.
        deform_groups: The number of groups of input channels that each have their own offsets. The
            old keyword `deformable_groups` works too, with a warning.
        bias: It must be `False`. Only `ModulatedDeformConv2d` has a bias.
        im2col_step: Ignored. It tunes mmcv's kernel.
    """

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
        bias: bool = False,
        im2col_step: int = 32,
    ) -> None:
        _refuse_bias(bias)
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, deform_groups
        )
        self.im2col_step = im2col_step
        self.weight = nn.Parameter(torch.empty(self._weight_shape()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight again, from Kaiming's uniform distribution for a ReLU."""
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        """Convolve `x` with moved taps, to `[batch, out_channels, out height, out width]`.

        Args:
            x: `[batch, in_channels, height, width]`.
            offset: `[batch, deform_groups * taps * 2, out height, out width]`, with y before x, as
                for `deform_conv2d`.
        """
        return deform_conv2d(x, offset, self.weight, *self._conv_options(), False, self.im2col_step)


class DeformConv2dPack(DeformConv2d, WithOffsetLayer):
    """A deformable convolution layer that predicts its own offsets, called `"DCN"` in configs.

    It takes the arguments of `DeformConv2d`. The offsets come from `conv_offset`, a plain
    convolution with the same window. They start at zero, so a new layer acts as a plain
    convolution.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = self._make_offset_conv(values_per_tap=2)
        self.init_offset()

    def init_offset(self) -> None:
        """Zero the convolution that predicts the offsets, so that no tap moves."""
        fill_with_zeros(self.conv_offset.parameters())

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Convolve `x` with predicted offsets, to `[batch, out_channels, out height, out width]`.

        Args:
            x: `[batch, in_channels, height, width]`.
        """
        return super().forward(x, self.conv_offset(x))


class DeformConv2dFunction(Function):
    """The autograd function whose `apply` is `deform_conv2d`."""

    apply = staticmethod(deform_conv2d)
    symbolic = one_node(
        "mmcv::MMCVDeformConv2d",
        deform_conv2d,
        "stride_ii padding_ii dilation_ii groups_i deform_groups_i bias_i im2col_step_i",
    )
