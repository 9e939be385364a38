"""Deformable convolution (DCN)."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import DeformableLayer, WithOffsetLayer, fill_with_zeros

__all__ = ["DeformConv2d", "DeformConv2dFunction", "DeformConv2dPack", "deform_conv2d"]


def _refuse_bias(bias: bool) -> None:
    if bias:
        raise ValueError("bias must be False; only the modulated convolution has one")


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
    """Convolve with taps moved by (y, x) offsets. `im2col_step` is a tuning number, and unused."""
    _refuse_bias(bias)
    return deform_conv(
        input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups
    )


class DeformConv2d(DeformableLayer):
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
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        return deform_conv2d(x, offset, self.weight, *self._conv_options())


class DeformConv2dPack(DeformConv2d, WithOffsetLayer):
    """Predicts its own offsets, which start at zero."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = self._make_offset_conv(values_per_tap=2)
        self.init_offset()

    def init_offset(self) -> None:
        fill_with_zeros(self.conv_offset.parameters())

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, self.conv_offset(x))


class DeformConv2dFunction(Function):
    apply = staticmethod(deform_conv2d)
