"""The ops that pool all the pixels under an RoI's bins. ONNX's `MaxRoiPool` rounds otherwise."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import Pixels
from compat.backends.onnx._graph import Value, constant, given, op, where
from compat.backends.onnx._rows import as_one_row
from compat.backends.onnx.rois._bins import (
    as_maps,
    cells_of,
    count_along,
    per_roi,
    pooled_cells,
    pooled_rois,
)


def _edges(images: Value, boxes: Value, size: tuple[int, int]) -> list[Value]:
    """Return each bin's image, top, bottom, left and right. An RoI without an area lies at 0."""
    sides = boxes[:, 2:] - boxes[:, :2]
    is_usable = ((sides > 0) & sides.is_finite()).all(1)
    left, top, right, bottom = per_roi(where(is_usable[:, None], boxes, 0.0), 4)
    edges = [
        (count_along(size[axis], axis) + step) * ((high - low) / size[axis]) + low
        for axis, (low, high) in enumerate([(top, bottom), (left, right)])
        for step in (0, 1)
    ]
    return as_one_row(images[:, None, None], *edges)


def _covered(low: Value, high: Value, side: Value) -> tuple[Value, Value]:
    """Return the first pixel of the map from `low` to `high`, and the number of such pixels."""
    first = op("Floor", low).clamp(0, side.float()).long()
    return first, op("Ceil", high).clamp(0, side.float()).long() - first


@backend.kernel("roi_pool")
def roi_pool(
    features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], scale: float
) -> Tensor:
    pixels, owners = Pixels(given(features)), given(images)
    corners = (given(boxes) + constant([0.0, 0.0, 1.0, 1.0])) * scale
    image, top, bottom, left, right = _edges(owners, corners, size)
    y, heights = _covered(top, bottom, pixels.height)
    x, widths = _covered(left, right, pixels.width)
    bins, row, column = cells_of(heights, widths)
    values = pixels.at(image.take(bins), y.take(bins) + row, x.take(bins) + column)
    by_bin = pooled_cells(values, bins, image.size(0), largest=True)
    return pooled_rois(as_maps(by_bin, owners, size), features, images, size)


def _mean_weight(pixel: Value, low: Value, high: Value) -> Value:
    """Return the mean, from `low` to `high`, of the pixel's weight in linear interpolation."""
    a, b = ((edge - pixel.float()).clamp(-1, 1) for edge in (low, high))
    return (b - a - (b * op("Abs", b) - a * op("Abs", a)) / 2) / (high - low)


@backend.kernel("prroi_pool")
def prroi_pool(
    features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], scale: float
) -> Tensor:
    pixels, owners = Pixels(given(features)), given(images)
    image, top, bottom, left, right = _edges(owners, given(boxes) * scale, size)
    y, heights = _covered(top, bottom + 1, pixels.height)
    x, widths = _covered(left, right + 1, pixels.width)
    bins, row, column = cells_of(where((bottom > top) & (right > left), heights, 0), widths)
    row, column = y.take(bins) + row, x.take(bins) + column
    down = _mean_weight(row, top.take(bins), bottom.take(bins))
    across = _mean_weight(column, left.take(bins), right.take(bins))
    values = pixels.at(image.take(bins), row, column) * (down * across)[:, None]
    by_bin = pooled_cells(values, bins, image.size(0), largest=False)
    return pooled_rois(as_maps(by_bin, owners, size), features, images, size)
