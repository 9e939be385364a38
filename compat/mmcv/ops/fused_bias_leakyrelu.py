"""StyleGAN 2's activation."""

import torch
from torch import Tensor, nn

from compat._ops.image.stylegan import bias_act
from compat.mmcv.ops._function import Function

__all__ = [
    "FusedBiasLeakyReLU",
    "FusedBiasLeakyReLUFunction",
    "bias_leakyrelu_ref",
    "fused_bias_leakyrelu",
]


def fused_bias_leakyrelu(
    input: Tensor, bias: Tensor | None, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    """`scale * leaky_relu(input + bias)`, with the bias along axis 1."""
    return bias_act(input, bias, 1, "lrelu", negative_slope, scale, None)


def bias_leakyrelu_ref(
    x: Tensor, bias: Tensor | None, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    return fused_bias_leakyrelu(x, bias, negative_slope, scale)


class FusedBiasLeakyReLU(nn.Module):
    def __init__(
        self, num_channels: int, negative_slope: float = 0.2, scale: float = 2**0.5
    ) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.scale = scale
        self.bias = nn.Parameter(torch.zeros(num_channels))

    def forward(self, input: Tensor) -> Tensor:
        return fused_bias_leakyrelu(input, self.bias, self.negative_slope, self.scale)


class FusedBiasLeakyReLUFunction(Function):
    apply = staticmethod(fused_bias_leakyrelu)
