"""Criss-cross attention, as in CCNet."""

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_shape
from compat._ops.image.feature_maps import criss_cross_attention

__all__ = ["CrissCrossAttention"]


class _Scale(nn.Module):
    """A module, because checkpoints name the factor `gamma.scale`."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class CrissCrossAttention(nn.Module):
    """Adds attention over each pixel's row and column, by a learnt factor that starts at 0."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        whole_number("in_channels", in_channels, 8)
        self.in_channels = in_channels
        self.query_conv = nn.Conv2d(in_channels, in_channels // 8, 1)
        self.key_conv = nn.Conv2d(in_channels, in_channels // 8, 1)
        self.value_conv = nn.Conv2d(in_channels, in_channels, 1)
        self.gamma = _Scale()

    def forward(self, x: Tensor) -> Tensor:
        check_shape("x", x, "batch", self.in_channels, "height", "width")
        attended = criss_cross_attention(self.query_conv(x), self.key_conv(x), self.value_conv(x))
        output: Tensor = x + self.gamma(attended)
        return output.contiguous()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in_channels={self.in_channels})"
