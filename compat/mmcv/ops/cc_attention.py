"""Criss-cross attention, as in CCNet."""

import torch
from torch import Tensor, nn

from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_shape
from compat._ops.image.feature_maps import criss_cross_attention

__all__ = ["CrissCrossAttention"]


class _Scale(nn.Module):
    """A learnt factor that starts at 0. It is a module, as checkpoints call it `gamma.scale`."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Multiply `x` by the factor."""
        return self.scale * x


class CrissCrossAttention(nn.Module):
    """A residual layer in which each pixel attends to the pixels of its own row and column.

    One softmax covers the row and the column, and counts the pixel itself once. What it gathers is
    added to the input, times a learnt factor that starts at 0.

    Args:
        in_channels: The number of channels, at least 8. Queries and keys have an eighth as many.
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        whole_number("in_channels", in_channels, 8)
        self.in_channels = in_channels
        self.query_conv = nn.Conv2d(in_channels, in_channels // 8, 1)
        self.key_conv = nn.Conv2d(in_channels, in_channels // 8, 1)
        self.value_conv = nn.Conv2d(in_channels, in_channels, 1)
        self.gamma = _Scale()

    def forward(self, x: Tensor) -> Tensor:
        """Return `x`, `[batch, in_channels, height, width]`, plus its attention, in that shape."""
        check_shape("x", x, "batch", self.in_channels, "height", "width")
        attended = criss_cross_attention(self.query_conv(x), self.key_conv(x), self.value_conv(x))
        output: Tensor = x + self.gamma(attended)
        return output.contiguous()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(in_channels={self.in_channels})"
