"""StyleGAN 2's activation, a leaky ReLU with a bias before it and a gain after it."""

import torch
from torch import Tensor, nn

from compat._ops.image.stylegan import bias_act
from compat.mmcv.ops._function import Function, applied

__all__ = [
    "FusedBiasLeakyReLU",
    "FusedBiasLeakyReLUFunction",
    "bias_leakyrelu_ref",
    "fused_bias_leakyrelu",
]


@applied
def fused_bias_leakyrelu(
    input: Tensor, bias: Tensor | None, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    """Add a bias to each channel, apply a leaky ReLU, and multiply by a gain.

    Args:
        input: `[batch, channels, ...]`.
        bias: `[channels]`, or `None` for no bias.
        negative_slope: The activation's slope below 0.
        scale: The gain.

    Returns:
        `scale * leaky_relu(input + bias)`, with the shape and dtype of `input`.
    """
    return bias_act(input, bias, 1, "lrelu", negative_slope, scale, None)


def bias_leakyrelu_ref(
    x: Tensor, bias: Tensor | None, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    """Return `fused_bias_leakyrelu` of the same arguments, under the name of mmcv's plain form."""
    return fused_bias_leakyrelu(x, bias, negative_slope, scale)


class FusedBiasLeakyReLU(nn.Module):
    """A layer that adds a learnt bias, applies a leaky ReLU, and multiplies by a gain.

    Args:
        num_channels: The number of channels. Each has a bias, which starts at 0.
        negative_slope: The activation's slope below 0.
        scale: The gain.
    """

    def __init__(
        self, num_channels: int, negative_slope: float = 0.2, scale: float = 2**0.5
    ) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.scale = scale
        self.bias = nn.Parameter(torch.zeros(num_channels))

    def forward(self, input: Tensor) -> Tensor:
        """Return the activation of `input`, `[batch, num_channels, ...]`, in the same shape."""
        return fused_bias_leakyrelu(input, self.bias, self.negative_slope, self.scale)


class FusedBiasLeakyReLUFunction(Function):
    """The autograd function whose `apply` is `fused_bias_leakyrelu`."""

    apply = staticmethod(fused_bias_leakyrelu)
