"""Modulated deformable convolution (DCNv2)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import IntOrPair
from compat._ops.conv.deformable import deform_conv, offset_and_mask
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import DeformableLayer, WithOffsetLayer, fill_with_zeros

__all__ = [
    "ModulatedDeformConv2d",
    "ModulatedDeformConv2dFunction",
    "ModulatedDeformConv2dPack",
    "modulated_deform_conv2d",
]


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
    """Convolve with taps moved by (y, x) offsets and scaled by the mask."""
    return deform_conv(
        input, offset, mask, weight, bias, stride, padding, dilation, groups, deform_groups
    )


class ModulatedDeformConv2d(DeformableLayer):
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
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor) -> Tensor:
        return modulated_deform_conv2d(
            x, offset, mask, self.weight, self.bias, *self._conv_options()
        )


class ModulatedDeformConv2dPack(ModulatedDeformConv2d, WithOffsetLayer):
    """Predicts its own offsets and mask, which start at zero and a half."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv_offset = self._make_offset_conv(values_per_tap=3)
        self.init_weights()

    def init_weights(self) -> None:
        super().init_weights()
        if hasattr(self, "conv_offset"):  # The base class calls this before there is one.
            fill_with_zeros(self.conv_offset.parameters())

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x, *offset_and_mask(self.conv_offset(x)))


class ModulatedDeformConv2dFunction(Function):
    apply = staticmethod(modulated_deform_conv2d)
