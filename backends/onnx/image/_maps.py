"""Pads and filters maps `[batch, channels, height, width]`."""

from typing import Any

from compat.backends.onnx._graph import Value, constant, op


def surrounded(maps: Value, left: int, right: int, top: int, bottom: int) -> Value:
    """Return the maps with so many zeros on each side."""
    if not (left or right or top or bottom):
        return maps
    return op("Pad", maps, constant([0, 0, top, left, 0, 0, bottom, right]))


def filtered(maps: Value, taps: Value, **window: Any) -> Value:
    """Correlate each channel with the matrix `taps`. `window` has the attributes of a `Conv`."""
    batch, channels = maps.size(0), maps.size(1)
    planes = maps.reshape(batch * channels, 1, maps.size(2), maps.size(3))
    planes = op("Conv", planes, taps[None, None], **window)
    return planes.reshape(batch, channels, planes.size(2), planes.size(3))
