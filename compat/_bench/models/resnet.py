"""ResNet-50 with DCNv2 in its last three stages, on two images of 800 by 1,344 pixels."""

from functools import partial
from typing import Any

from compat._bench.models._inputs import normal, off_the_pixels, raw_normal, size, weight
from compat._bench.models.layer import Layer
from compat.dispatch import Draw

_BATCH, _IMAGE, _TAPS = 2, (800, 1344), 9


def _arguments(
    channels: int, reduction: int, stride: int, dilation: int, draw: Draw
) -> tuple[Any, ...]:
    sides = [size(side // reduction) for side in _IMAGE]
    out_sides = [(side - 1) // stride + 1 for side in sides]
    offset = off_the_pixels(2 * raw_normal(draw, _BATCH, 2 * _TAPS, *out_sides))
    mask = raw_normal(draw, _BATCH, _TAPS, *out_sides).sigmoid()
    x, taps = normal(draw, _BATCH, channels, *sides), weight(draw, channels, channels, 3, 3)
    return x, draw.floats(offset), draw.floats(mask), taps, None, stride, dilation, dilation, 1, 1


def _convolution(channels: int, reduction: int, stride: int = 1, dilation: int = 1) -> Layer:
    """Return a 3 by 3 layer, whose input's sides are the image's divided by `reduction`."""
    return Layer("deform_conv", partial(_arguments, channels, reduction, stride, dilation))


LAYERS = {
    "conv3 at stride 2": _convolution(128, 4, stride=2),
    "conv3": _convolution(128, 8),
    "conv4 at stride 2": _convolution(256, 8, stride=2),
    "conv4": _convolution(256, 16),
    "conv5 at stride 2": _convolution(512, 16, stride=2),
    "conv5": _convolution(512, 32),
    "conv5 at dilation 2": _convolution(512, 16, dilation=2),
}
