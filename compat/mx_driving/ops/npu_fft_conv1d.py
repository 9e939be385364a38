"""The causal convolution of each channel with a long kernel, under mx_driving's names."""

from torch import Tensor

from compat._ops.conv.causal import causal_conv
from compat._shared.function import Function

__all__ = ["FftConv1dFunction", "npu_fft_conv1d"]


def npu_fft_conv1d(x: Tensor, weight: Tensor, allow_hf32: bool = False) -> Tensor:
    """Return `y[t]`, the sum of `weight[j] * x[t - j]`, in the shape of `x`.

    `x` is `[batch, channels, length]`, with zeros before it, and `weight` is `[channels, taps]`.
    Both get gradients. `allow_hf32` is ignored.
    """
    return causal_conv(x, weight)


class FftConv1dFunction(Function):
    """The class form of `npu_fft_conv1d`, which is called through `apply`."""

    apply = staticmethod(npu_fft_conv1d)
