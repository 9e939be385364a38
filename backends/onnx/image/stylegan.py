"""StyleGAN's resampling filters and biased activations."""

from collections.abc import Sequence

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, constant, given, op, run
from compat.backends.onnx.image._maps import filtered, surrounded

_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "elu": "Elu",
    "selu": "Selu",
    "softplus": "Softplus",
}
_UNPADDED = 0, 0, 0, 0


@backend.kernel("upfirdn2d")
def upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: Sequence[int],
    down: Sequence[int],
    pads: Sequence[int],
    flip: bool,
    gain: float,
) -> Tensor:
    y = _decimated(_upsampled(given(x), up, pads), taps, down, flip) * gain
    return run(y, _shape_after(x.shape, taps, up, down, pads), x.dtype)


@backend.kernel("bias_act")
def bias_act(
    x: Tensor,
    bias: Tensor | None,
    dim: int,
    act: str,
    alpha: float,
    gain: float,
    clamp: float | None,
) -> Tensor:
    y = _activated(_biased(x, bias, dim), act, alpha, gain, clamp)
    return run(y, x.shape, x.dtype)


@backend.kernel("filtered_lrelu")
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
    y = _decimated(_upsampled(_biased(x, bias, 1), (up, up), pads), up_taps, (1, 1), flip)
    y = _activated(y, "lrelu", slope, gain * up * up, clamp)
    shape = _shape_after(x.shape, up_taps, (up, up), (1, 1), pads)
    shape = _shape_after(shape, down_taps, (1, 1), (down, down), _UNPADDED)
    return run(_decimated(y, down_taps, (down, down), flip), shape, x.dtype)


def _biased(x: Tensor, bias: Tensor | None, dim: int) -> Value:
    if bias is None:
        return given(x)
    return given(x) + given(bias)[(..., *[None] * (x.dim() - dim - 1))]


def _activated(y: Value, act: str, alpha: float, gain: float, clamp: float | None) -> Value:
    if act == "lrelu":
        y = op("LeakyRelu", y, alpha=float(alpha))
    elif act == "swish":
        y = y * op("Sigmoid", y)
    elif act != "linear":
        y = op(_OPERATORS[act], y)
    y = y if gain == 1 else y * gain
    return y if clamp is None else y.clamp(-clamp, clamp)


def _upsampled(maps: Value, up: Sequence[int], pads: Sequence[int]) -> Value:
    """Put zeros after each pixel, and then pad or crop."""
    if max(up) > 1:
        batch, channels, height, width = (maps.size(axis) for axis in range(4))
        after = [0, 0, 0, up[1] - 1, 0, up[0] - 1]
        spread = op("Pad", maps[:, :, :, None, :, None], constant([0] * 6 + after))
        maps = spread.reshape(batch, channels, height * up[1], width * up[0])
    # Padding comes first, because one side may crop into the other's zeros.
    maps = surrounded(maps, *(max(side, 0) for side in pads))
    left, right, top, bottom = (max(-side, 0) for side in pads)
    return maps[..., top or None : -bottom or None, left or None : -right or None]


def _decimated(maps: Value, taps: Tensor | None, down: Sequence[int], flip: bool) -> Value:
    """Filter the maps, and keep the pixels at steps of `down`."""
    if taps is None:
        return maps[..., :: down[1], :: down[0]]
    weights = given(taps)
    if taps.dim() == 2:
        weights = weights if flip else weights[::-1, ::-1]
        return filtered(maps, weights, strides=[down[1], down[0]])
    weights = weights if flip else weights[::-1]
    maps = filtered(maps, weights[None], strides=[1, down[0]])
    return filtered(maps, weights[:, None], strides=[down[1], 1])


def _shape_after(
    shape: Sequence[int],
    taps: Tensor | None,
    up: Sequence[int],
    down: Sequence[int],
    pads: Sequence[int],
) -> list[int]:
    size = (1, 1) if taps is None else (taps.shape[-1], taps.shape[0])
    width, height = (
        (shape[3 - i] * up[i] + pads[2 * i] + pads[2 * i + 1] - size[i]) // down[i] + 1
        for i in range(2)
    )
    return [*shape[:2], height, width]
