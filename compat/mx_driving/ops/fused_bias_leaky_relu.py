"""A bias, a leaky ReLU and a gain in one call, under mx_driving's names."""

from torch import Tensor

from compat._ops.image.stylegan import bias_act
from compat._shared.function import Function

__all__ = ["FusedBiasLeakyReLU", "npu_fused_bias_leaky_relu"]


def npu_fused_bias_leaky_relu(
    x: Tensor, bias: Tensor, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    """Return `leaky_relu(x + bias) * scale`, where `bias` has a value for each place of axis 1."""
    return bias_act(x, bias.flatten(), 1, "lrelu", negative_slope, scale, None)


class FusedBiasLeakyReLU(Function):
    """The class form of `npu_fused_bias_leaky_relu`, which is called through `apply`."""

    apply = staticmethod(npu_fused_bias_leaky_relu)
