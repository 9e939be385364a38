"""StyleGAN's resampling filters and biased activations, written as they are defined.

`compat._ops.image.stylegan` states each op's contract. A kernel's `pads` is always (left, right,
top, bottom).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from compat._base import tf32
from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends._shared.recompute import recomputed_in_16_bits
from compat.backends.reference import backend

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": functional.elu,
    "selu": functional.selu,
    "softplus": functional.softplus,
    "swish": functional.silu,
}


@backend.kernel("upfirdn2d", uses_tf32=tf32.in_convolutions)
def upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: Sequence[int],
    down: Sequence[int],
    pads: Sequence[int],
    flip: bool,
    gain: float,
) -> Tensor:
    """Upsample, pad, filter and decimate `x`. Here `up` and `down` are (x, y) pairs."""
    batch, channels, height, width = x.shape
    y = widen(x)
    if max(up) > 1:
        y = pad(y[:, :, :, None, :, None], (0, up[0] - 1, 0, 0, 0, up[1] - 1))
        y = y.reshape(batch, channels, height * up[1], width * up[0])
    # Padding comes first, because one side may crop into the other's zeros.
    y = pad(y, [max(side, 0) for side in pads])
    left, right, top, bottom = (max(-side, 0) for side in pads)
    y = y[..., top : y.shape[2] - bottom, left : y.shape[3] - right]
    if taps is None:
        return (y[..., :: down[1], :: down[0]] * gain).to(x.dtype)
    taps = taps.to(y.dtype) if flip else taps.to(y.dtype).flip(list(range(taps.dim())))
    if taps.dim() == 1:
        y = _each_channel(y, taps[None], (1, down[0]))
        return _each_channel(y, gain * taps[:, None], (down[1], 1)).to(x.dtype)
    return _each_channel(y, gain * taps, (down[1], down[0])).to(x.dtype)


def _each_channel(x: Tensor, taps: Tensor, stride: tuple[int, int]) -> Tensor:
    batch, channels, height, width = x.shape
    if channels == 0:  # A convolution takes no images, but needs a group.
        y = _each_channel(x.reshape(0, 1, height, width), taps, stride)
        return y.reshape(batch, 0, *y.shape[2:])
    return functional.conv2d(x, taps.repeat(channels, 1, 1, 1), stride=stride, groups=channels)


@backend.kernel("bias_act")
@recomputed_in_16_bits
def bias_act(
    x: Tensor,
    bias: Tensor | None,
    dim: int,
    act: str,
    alpha: float,
    gain: float,
    clamp: float | None,
) -> Tensor:
    """Add a bias, activate, scale and clamp. Here `alpha` and `gain` are never `None`."""
    y = widen(x)
    if bias is not None:
        y = y + bias.to(y.dtype).reshape(bias.shape[0], *[1] * (x.dim() - dim - 1))
    y = functional.leaky_relu(y, alpha) if act == "lrelu" else _ACTIVATIONS[act](y)
    if gain != 1:
        y = y * gain
    return (y if clamp is None else y.clamp(-clamp, clamp)).to(x.dtype)


@backend.kernel("filtered_lrelu", uses_tf32=tf32.in_convolutions)
def filtered_lrelu(
    x: Tensor,
    up_taps: Tensor | None,
    down_taps: Tensor | None,
    bias: Tensor | None,
    up: int,
    down: int,
    pads: Sequence[int],
    gain: float,
    slope: float,
    clamp: float | None,
    flip: bool,
) -> Tensor:
    """Add a bias, upsample, apply a leaky ReLU with its gain and clamp, and downsample."""
    y = bias_act(widen(x), bias, 1, "linear", 0, 1, None)
    y = upfirdn2d(y, up_taps, (up, up), (1, 1), pads, flip, up * up)
    y = bias_act(y, None, 1, "lrelu", slope, gain, clamp)
    return upfirdn2d(y, down_taps, (1, 1), (down, down), (0, 0, 0, 0), flip, 1).to(x.dtype)
