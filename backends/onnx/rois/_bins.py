"""Cuts RoIs into bins, and pools a grid of samples or of pixels in each."""

import math
from typing import NamedTuple

from torch import Tensor

from compat.backends.onnx._bilinear import Pixels
from compat.backends.onnx._graph import Value, arange, full, op, run, where
from compat.backends.onnx._rows import as_one_row, reduced_into, runs_of


class Span(NamedTuple):
    """Where each bin starts along one axis, and its length. Both broadcast to the bins."""

    start: Value
    size: Value


def per_roi(boxes: Value, columns: int) -> list[Value]:
    """Return each column as `[rois, 1, 1]`, which broadcasts to the bins."""
    return [boxes[:, column, None, None] for column in range(columns)]


def count_along(count: int, axis: int) -> Value:
    """Return 0 to `count - 1`, down the bins' rows (axis 0) or along their columns (axis 1)."""
    numbers = arange(count).float()
    return numbers if axis else numbers[:, None]


def cut_into_bins(start: Value, length: Value, parts: int, axis: int) -> Span:
    """Cut each RoI's side into equal `parts`, which are its rows (axis 0) or columns (axis 1)."""
    size = length / parts
    return Span(start + count_along(parts, axis) * size, size)


def cells_of(heights: Value, widths: Value) -> tuple[Value, Value, Value]:
    """Return the bin, the row and the column of each cell in grids of these sizes."""
    bins, places = runs_of(heights * widths)
    return bins, places // widths.take(bins), places % widths.take(bins)


def pooled_cells(values: Value, bins: Value, count: Value, largest: bool) -> Value:
    """Return the sum or the largest of each bin's rows of `values`. A bin without any gives 0."""
    zeros = full(0.0, count, values.size(1))
    if not largest:
        return reduced_into(zeros, bins[:, None], values, "add")
    is_filled = reduced_into(full(0.0, count), bins, full(1.0, bins.size(0)), "add") > 0
    return reduced_into(where(is_filled[:, None], -math.inf, zeros), bins[:, None], values, "max")


def pool_samples(
    pixels: Pixels,
    images: Value,
    down: Span,
    across: Span,
    ratio: int,
    largest: bool = False,
    frame: tuple[Value, ...] = (),
) -> Value:
    """Return the mean or the `largest` of each bin's samples, as `[bins, channels]`.

    With a `frame` of (y, x, cos, sin), the spans lie along each RoI's own axes.
    """
    images, top, height, left, width, *frame_by_bin = as_one_row(
        images[:, None, None], *down, *across, *frame
    )
    count = images.size(0)
    rows, columns = (
        full(float(ratio), count) if ratio > 0 else _adaptive_count(*span)
        for span in ((top, height), (left, width))
    )
    bins, row, column = cells_of(rows.long(), columns.long())
    y = top.take(bins) + (row.float() + 0.5) * height.take(bins) / rows.take(bins)
    x = left.take(bins) + (column.float() + 0.5) * width.take(bins) / columns.take(bins)
    if frame:
        centre_y, centre_x, cos, sin = (value.take(bins) for value in frame_by_bin)
        y, x = y * cos - x * sin + centre_y, y * sin + x * cos + centre_x
    values = pixels.sample(images.take(bins), y, x, clamp=True)
    if ratio > 0:
        by_bin = values.reshape(count, ratio**2, pixels.channels)
        return by_bin.amax(1) if largest else by_bin.sum(1) / ratio**2
    pooled = pooled_cells(values, bins, count, largest)
    return pooled if largest else pooled / (rows * columns).clamp(1)[:, None]


def _adaptive_count(start: Value, size: Value) -> Value:
    return where((size > 0) & (start + size).is_finite(), op("Ceil", size), 0.0)


def as_maps(by_bin: Value, rois: Value, size: tuple[int, int]) -> Value:
    """Turn `[bins, channels]` into `[rois, channels, rows, columns]`."""
    return by_bin.reshape(rois.size(0), *size, by_bin.size(1)).permute(0, 3, 1, 2)


def pooled_rois(maps: Value, features: Tensor, images: Tensor, size: tuple[int, int]) -> Tensor:
    """Return a graph's `[rois, channels, rows, columns]` as a tensor in the features' dtype."""
    return run(maps, (images.shape[0], features.shape[1], *size), features.dtype)
