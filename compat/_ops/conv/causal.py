"""The causal convolution of each channel with a long kernel of its own, by Fourier transforms."""

import torch
from torch import Tensor
from torch.nn.functional import conv1d, pad

from compat._base.exporting import is_exporting_to_onnx
from compat._base.precision import widen
from compat._ops._checks.tensors import check_floats, check_same_device


def causal_conv(x: Tensor, weight: Tensor) -> Tensor:
    """Return `y[t]`, the sum of `weight[j] * x[t - j]`, in the shape and dtype of `x`.

    `x` is `[batch, channels, length]`, with zeros before it, and `weight` is `[channels, taps]`.
    A value that is not finite spoils its whole row.
    """
    check_floats("x", x, "batch", "channels", "length")
    check_floats("weight", weight, x.shape[1], "taps")
    check_same_device(x=x, weight=weight)
    if not x.numel() or not weight.numel():  # A transform of nothing raises.
        return x * weight.sum(1, keepdim=True).to(x.dtype)
    length, signal = x.shape[2], widen(x)
    if is_exporting_to_onnx():  # The size of a transform would fix the length.
        filters, padded = weight.flip(1)[:, None], pad(signal, (weight.shape[1] - 1, 0))
        return conv1d(padded, filters.to(signal.dtype), groups=int(weight.shape[0])).to(x.dtype)
    taps = weight[:, :length].to(signal.dtype)
    size = 1 << (length + taps.shape[1] - 2).bit_length()
    spectrum = torch.fft.rfft(signal, size) * torch.fft.rfft(taps, size)
    y: Tensor = torch.fft.irfft(spectrum, size)[..., :length]
    return y.to(x.dtype).contiguous()
