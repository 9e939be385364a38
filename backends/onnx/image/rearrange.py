"""The ops that only move values, each as one gather."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, arange, concat, full, given, op, run, where
from compat.backends.onnx._rows import reduced_into


def _window_offsets(length: Value, window: int) -> tuple[Value, Value]:
    """Return at `[i, j]` where place i falls in the window around j, and whether it is inside."""
    offsets = arange(length)[:, None] - arange(length) + (window - 1) // 2
    return offsets, (offsets >= 0) & (offsets < window)


@backend.kernel("psa_mask")
def psa_mask(x: Tensor, rows: int, columns: int, distribute: bool) -> Tensor:
    maps = given(x)
    batch, height, width = maps.size(0), maps.size(2), maps.size(3)
    row, has_row = (each[:, None, :, None] for each in _window_offsets(height, rows))
    column, has_column = (each[:, None] for each in _window_offsets(width, columns))
    area = height * width
    channel = where(has_row & has_column, row * columns + column, rows * columns)
    table = concat([maps.reshape(batch, rows * columns, area), full(0.0, batch, 1, area)], 1)
    laid = table.take_along(channel.reshape(1, area, area).expand(batch, 1, 1), 1)
    laid = laid.permute(0, 2, 1) if distribute else laid
    shape = x.shape[0], x.shape[2] * x.shape[3], *x.shape[2:]
    return run(laid.reshape(batch, area, height, width), shape, x.dtype)


@backend.kernel("tin_shift")
def tin_shift(x: Tensor, shift: Tensor) -> Tensor:
    clips, delays = given(x), given(shift).long()
    batch, frames, groups = clips.size(0), clips.size(1), delays.size(1)
    count, length = batch * frames * groups, clips.size(2) // groups * clips.size(3)
    table = concat([clips.reshape(count, length), full(0.0, 1, length)])
    source = arange(frames)[:, None] - delays[:, None]
    rows = (arange(batch)[:, None, None] * frames + source) * groups + arange(groups)
    moved = table.take(where((source >= 0) & (source < frames), rows, count))
    return run(moved.reshape_to(clips.shape()), x.shape, x.dtype)


@backend.kernel("active_rotated_filter")
def active_rotated_filter(x: Tensor, places: Tensor) -> Tensor:
    filters, targets = given(x), given(places)
    outputs, inputs, orientations, height, width = (filters.size(axis) for axis in range(5))
    entries, rotations = targets.size(0), targets.size(1)
    writers = op("Expand", arange(entries)[:, None] + 1, targets.shape())
    sources = reduced_into(full(0, entries, rotations), targets, writers, "max")
    table = concat([full(0.0, outputs, inputs, 1), filters.reshape(outputs, inputs, entries)], 2)
    turned = table.take(sources, 2).permute(0, 3, 1, 2)
    turned = turned.reshape(outputs * rotations, inputs * orientations, height, width)
    shape = x.shape[0] * places.shape[1], x.shape[1] * x.shape[2], *x.shape[3:]
    return run(turned, shape, x.dtype)
