"""StyleGAN's resampling filters and biased activations."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import IntOrPair, check_choice, int_pair, whole_number
from compat._ops._checks.tensors import check_floating, check_floats, check_maps, check_same_device
from compat.dispatch import Draw, Form, Op, Samples

Padding = int | Sequence[int]

_DEFAULT_GAINS = {
    **dict.fromkeys(("linear", "tanh", "sigmoid", "elu", "selu", "softplus"), 1.0),
    **dict.fromkeys(("relu", "lrelu", "swish"), math.sqrt(2)),
}
_FIR_SAMPLES: Samples = {
    "up": lambda draw: (draw.normal(2, 3, 4, 5), draw.normal(4), 2, 1, (2, 1), False, 4.0),
    "empty": lambda draw: (draw.normal(0, 2, 3, 3), None, 1, 2, 0, False, 1.0),
    "cropped": lambda draw: (
        draw.normal(1, 2, 5, 6).mT,
        draw.normal(2, 3),
        (3, 1),
        (2, 1),
        (-1, 2, 1, -2),
        True,
        0.5,
    ),
}
_upfirdn = Op[Tensor](
    "upfirdn2d",
    Form("x[batch Channels height width] -> [batch Channels tall wide]", cut="batch Channels"),
)


@_upfirdn.define(_FIR_SAMPLES)
def upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: IntOrPair,
    down: IntOrPair,
    padding: Padding,
    flip: bool,
    gain: float,
) -> Tensor:
    """Upsample maps with zeros, pad or crop them, convolve each channel, and decimate.

    Args:
        x: `[batch, channels, height, width]`.
        taps: The filter, `[height, width]`, or `[taps]` to run along both axes, or `None`.
        up: The factor of upsampling, or (x, y). The zeros follow each pixel.
        down: The step between the pixels that are kept, or (x, y).
        padding: In upsampled pixels: one number, (x, y), or (left, right, top, bottom). A negative
            one crops.
        flip: Whether to correlate instead of convolving.
        gain: A factor on the result.

    Returns:
        `[batch, channels, out height, out width]`, in `x`'s dtype.
    """
    check_maps("input", x)
    ups, downs, pads = int_pair("up", up), int_pair("down", down), _four_sides(padding)
    _check_fits(x, ups, pads, _filter_size("filter", taps))
    check_same_device(input=x, filter=taps)
    return _upfirdn.dispatch(x, taps, ups, downs, pads, bool(flip), float(gain))


def centred_upfirdn2d(
    x: Tensor,
    taps: Tensor | None,
    up: IntOrPair,
    down: IntOrPair,
    padding: Padding,
    flip: bool,
    gain: float,
) -> Tensor:
    """Run `upfirdn2d` with the further padding and gain that keep extent and brightness."""
    ups, downs, pads = int_pair("up", up), int_pair("down", down), list(_four_sides(padding))
    for axis, size in enumerate(map(int, _filter_size("filter", taps))):
        pads[2 * axis] += (size + ups[axis] - downs[axis]) // 2
        pads[2 * axis + 1] += (size - ups[axis] - downs[axis] + 1) // 2
    return upfirdn2d(x, taps, ups, downs, pads, flip, gain * math.prod(ups))


_ACT_SAMPLES: Samples = {
    "lrelu": lambda draw: (draw.normal(2, 3, 5), draw.normal(3), 1, "lrelu", None, None, None),
    "empty": lambda draw: (draw.normal(0, 3), None, 1, "linear", None, 2.0, None),
    "clamped": lambda draw: (draw.normal(4, 7).T, draw.normal(7), 0, "swish", None, 1.5, 0.9),
}
_bias_act = Op[Tensor]("bias_act", Form("x[...]"))


@_bias_act.define(_ACT_SAMPLES)
def bias_act(
    x: Tensor,
    bias: Tensor | None,
    dim: int,
    act: str,
    alpha: float | None,
    gain: float | None,
    clamp: float | None,
) -> Tensor:
    """Add a bias to `x`, activate it, scale it and clamp it.

    Args:
        x: A tensor of any shape. The result has its shape and dtype.
        bias: `[x.shape[dim]]` or `None`.
        dim: The axis along which the bias lies, counted from 0.
        act: "linear", "relu", "lrelu", "tanh", "sigmoid", "elu", "selu", "softplus" or "swish".
        alpha: The slope of "lrelu" below 0. `None` means 0.2.
        gain: The factor. `None` means the root of 2 for "relu", "lrelu" and "swish", and else 1.
        clamp: The largest absolute value of the result, or `None`.
    """
    check_floating("input", x)
    check_choice("act", act, _DEFAULT_GAINS)
    _check_bias_and_clamp(x, bias, dim, clamp)
    alpha = 0.2 if alpha is None else float(alpha)
    gain = _DEFAULT_GAINS[act] if gain is None else float(gain)
    return _bias_act.dispatch(x, bias, dim, act, alpha, gain, clamp)


def _filtered(draw: Draw) -> tuple[Any, ...]:
    tensors = draw.normal(1, 2, 4, 3).mT, draw.normal(3), draw.normal(2, 3), draw.normal(2)
    return *tensors, 2, 2, (2, 1, 0, 3), 1.4, 0.2, 4.0, False


def _fixed_taps(draw: Draw) -> tuple[Any, ...]:
    taps = (draw.floats(draw.raw_normal(count) / 3, grad=False) for count in (12, 7))
    return draw.normal(2, 2, 6, 9), *taps, draw.normal(2), 2, 2, (9, 8, 7, 10), 1.4, 0.2, 2.5, False


def _unfiltered(draw: Draw) -> tuple[Any, ...]:
    return draw.normal(2, 2, 3, 3), None, None, None, 1, 1, 0, 1.0, 0.1, None, True


_filtered_lrelu = Op[Tensor](
    "filtered_lrelu",
    Form(
        "x[batch Channels height width] bias[Channels] -> [batch Channels tall wide]",
        cut="batch Channels",
    ),
)


@_filtered_lrelu.define(
    {"filtered": _filtered, "fixed_taps": _fixed_taps, "unfiltered": _unfiltered}
)
def filtered_lrelu(
    x: Tensor,
    up_taps: Tensor | None,
    down_taps: Tensor | None,
    bias: Tensor | None,
    up: int,
    down: int,
    padding: Padding,
    gain: float,
    slope: float,
    clamp: float | None,
    flip: bool,
) -> Tensor:
    """Add a bias, upsample, apply a leaky ReLU with its gain and clamp, and downsample.

    `x` is `[batch, channels, height, width]`, and `bias` is `[channels]` or `None`. The first
    `upfirdn2d` has `up_taps`, `up`, `padding` and a gain of `up * up`. The second has `down_taps`
    and `down`. `flip` holds for both. The result has `x`'s dtype.
    """
    check_maps("input", x)
    _check_bias_and_clamp(x, bias, 1, clamp)
    whole_number("up", up)
    whole_number("down", down)
    if not (gain > 0 and slope >= 0):
        raise BadValueError(f"gain must be positive and slope 0 or more, not {gain} and {slope}")
    pads = _four_sides(padding)
    first, second = _filter_size("filter_up", up_taps), _filter_size("filter_down", down_taps)
    _check_fits(x, (up, up), pads, (first[0] + second[0] - 1, first[1] + second[1] - 1))
    check_same_device(input=x, filter_up=up_taps, filter_down=down_taps)
    return _filtered_lrelu.dispatch(
        x, up_taps, down_taps, bias, up, down, pads, float(gain), float(slope), clamp, bool(flip)
    )


def _check_bias_and_clamp(x: Tensor, bias: Tensor | None, dim: int, clamp: float | None) -> None:
    if clamp is not None and not clamp >= 0:
        raise BadValueError(f"clamp must be 0 or more, not {clamp}")
    if bias is not None:
        if not 0 <= dim < x.dim():
            raise BadValueError(f"dim must be one of input's {x.dim()} axes, not {dim}")
        check_floats("bias", bias, x.shape[dim])
        check_same_device(input=x, bias=bias)


def _four_sides(padding: Padding) -> tuple[int, ...]:
    """Return the padding as (left, right, top, bottom)."""
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4) or not all(isinstance(side, Integral) for side in sides):
        raise BadValueError(f"padding must be one, two or four integers, not {padding}")
    return tuple(int(side) for side in sides for _ in range(4 // len(sides)))


def _filter_size(name: str, taps: Tensor | None) -> tuple[int, int]:
    if taps is None:
        return 1, 1
    check_floating(name, taps)
    if taps.dim() not in (1, 2) or taps.numel() == 0:
        raise BadValueError(f"{name} must have 1 or 2 axes and a tap, but is {list(taps.shape)}")
    return taps.shape[-1], taps.shape[0]


def _check_fits(x: Tensor, up: Sequence[int], pads: Sequence[int], size: Sequence[int]) -> None:
    padded = [x.shape[3 - i] * up[i] + pads[2 * i] + pads[2 * i + 1] for i in range(2)]
    if padded[0] < size[0] or padded[1] < size[1]:
        raise BadValueError(
            f"input is {padded[0]} wide and {padded[1]} high after upsampling and padding, "
            f"but filtering needs {size[0]} and {size[1]}"
        )
    uncropped = [max(padded[i], x.shape[3 - i] * up[i]) for i in (1, 0)]
    check_values("the upsampled input", *x.shape[:2], *uncropped)
