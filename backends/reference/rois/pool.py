"""The ops that pool all the pixels under an RoI's bins.

`boxes` is `[rois, 4]` of (x1, y1, x2, y2). The other arguments and the result are as in the module
`align`.
"""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.scatter.segments import largest_in_runs, take_by_column
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels
from compat.backends.reference.rois._bins import as_maps, cells_of, count_along, divided, per_roi


def _edges(boxes: Tensor, size: tuple[int, int]) -> list[Tensor]:
    """Return the top, bottom, left and right of every bin. An RoI without an area lies at 0."""
    sides = boxes[:, 2:] - boxes[:, :2]
    usable = ((sides > 0) & sides.isfinite()).all(1, keepdim=True)
    left, top, right, bottom = per_roi(torch.where(usable, boxes, 0))
    return [
        (count_along(boxes, size[axis], axis).add(step) * divided(high - low, size[axis]) + low)
        .expand(len(boxes), *size)
        .flatten()
        for axis, (low, high) in enumerate([(top, bottom), (left, right)])
        for step in (0, 1)
    ]


def _covered(low: Tensor, high: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the first pixel of the map from `low` to `high`, and the number of such pixels."""
    first = low.detach().floor().clamp(0, side).long()
    return first, high.detach().ceil().clamp(0, side).long() - first


@backend.kernel("roi_pool")
def roi_pool(
    features: Tensor, images: Tensor, boxes: AtLeastFloat32, size: tuple[int, int], scale: float
) -> Tensor:
    """Return the largest pixel that each bin touches, or 0 if it touches none.

    1 is added to x2 and y2 before they are scaled. The first of equal pixels gets the gradient.
    """
    pixels, shape = Pixels(features), (len(boxes), *size)
    top, bottom, left, right = _edges(torch.cat([boxes[:, :2], boxes[:, 2:] + 1], 1) * scale, size)
    y, heights = _covered(top, bottom, pixels.height)
    x, widths = _covered(left, right, pixels.width)
    images, filled = images[:, None, None].expand(shape).flatten(), heights * widths > 0
    chosen = []
    for cells in cells_of(heights.clamp(min=1), widths.clamp(min=1)):
        rows = pixels.row_at(
            cells.of(images), cells.of(y) + cells.row, cells.of(x) + cells.column, cells.of(filled)
        )
        chosen.append(largest_in_runs(pixels.rows.detach(), rows, cells.counts))
    return as_maps([take_by_column(pixels.rows, torch.cat(chosen))], shape).to(features.dtype)


def _mean_weight(pixel: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return the mean, from `low` to `high`, of the pixel's weight in linear interpolation."""
    a, b = (low - pixel).clamp(-1, 1), (high - pixel).clamp(-1, 1)
    return (b - a - (b * b.abs() - a * a.abs()) / 2) / (high - low)


@backend.kernel("prroi_pool")
def prroi_pool(
    features: Tensor, images: Tensor, boxes: AtLeastFloat32, size: tuple[int, int], scale: float
) -> Tensor:
    """Return the exact mean over each bin of the interpolated map, which zeros surround.

    Unlike in the other ops, `boxes` gets a gradient.
    """
    pixels, shape = Pixels(features), (len(boxes), *size)
    top, bottom, left, right = _edges(boxes * scale, size)
    y, heights = _covered(top, bottom + 1, pixels.height)
    x, widths = _covered(left, right + 1, pixels.width)
    images = images[:, None, None].expand(shape).flatten()
    chunks = []
    for cells in cells_of(heights * ((bottom > top) & (right > left)), widths):
        row, column = cells.of(y) + cells.row, cells.of(x) + cells.column
        down = _mean_weight(row, cells.of(top), cells.of(bottom))
        across = _mean_weight(column, cells.of(left), cells.of(right))
        rows = (cells.of(images) * pixels.height + row) * pixels.width + column
        chunks.append(pixels.mix(rows[:, None], (down * across)[:, None], cells.bin, cells.bins))
    return as_maps(chunks, shape).to(features.dtype)
