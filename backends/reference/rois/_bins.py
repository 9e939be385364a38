"""Pooling over the bins of RoIs, where each bin has its own number of samples."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.scatter.segments import largest_in_runs, take_by_column
from compat.backends.reference._bilinear import Pixels

_CELLS = 2**20  # In one chunk.
_VALUES = 2**24  # In one chunk, where each cell's channels are held.


class Span(NamedTuple):
    """The start and size of bins along one axis. Both broadcast to `[rois, rows, columns]`."""

    start: Tensor
    size: Tensor


class Frame(NamedTuple):
    """The centre and the turn of each RoI's own axes."""

    y: Tensor
    x: Tensor
    cos: Tensor
    sin: Tensor


class Cells(NamedTuple):
    """The cells of a number of consecutive `bins`, of which the first is `first`."""

    first: int
    bins: int
    counts: Tensor  # Of each bin's cells, on the host.
    bin: Tensor
    row: Tensor
    column: Tensor

    def of(self, values: Tensor) -> Tensor:
        """Return each cell's entry of a list that has a value for every bin."""
        return values[self.first : self.first + self.bins].index_select(0, self.bin)


def per_roi(boxes: Tensor) -> tuple[Tensor, ...]:
    """Return each column of `boxes` as `[rois, 1, 1]`, which broadcasts over the bins."""
    return boxes[:, :, None, None].unbind(1)


def divided(length: Tensor, parts: int) -> Tensor:
    """Return `length / parts`, rounded the same way on every device."""
    # A GPU multiplies by the reciprocal of a Python number, which can move a ceiling up.
    return length / torch.full_like(length, parts)


def count_along(like: Tensor, count: int, axis: int) -> Tensor:
    """Return 0 to `count - 1`, down the bins' rows (axis 0) or along their columns (axis 1)."""
    numbers = torch.arange(count, dtype=like.dtype, device=like.device)
    return numbers if axis else numbers[:, None]


def cut_into_bins(start: Tensor, length: Tensor, parts: int, axis: int) -> Span:
    """Cut each RoI's side into equal `parts`, which are its rows (axis 0) or columns (axis 1)."""
    size = divided(length, parts)
    return Span(start + count_along(start, parts, axis) * size, size)


def as_maps(chunks: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Join rows for the bins `[rois, rows, columns]` into `[rois, channels, rows, columns]`."""
    bins = chunks[0] if len(chunks) == 1 else torch.cat(chunks)
    return bins.view(*shape, bins.shape[1]).permute(0, 3, 1, 2).contiguous()


def _cells_at_once(channels: int) -> int:
    return min(_CELLS, _VALUES // max(1, channels))


def cells_of(heights: Tensor, widths: Tensor, channels: int = 0) -> Iterator[Cells]:
    """Yield in chunks the cells of grids of these sizes, after one wait for the device.

    `channels` is the number of values that the caller holds for each cell.
    """
    counts = (heights * widths).cpu()
    known_ends = counts.cumsum(0)
    starts, ends = torch.stack([known_ends - counts, known_ends]).to(heights.device)
    first = done = 0
    while True:
        last = int(torch.searchsorted(known_ends, done + _cells_at_once(channels), right=True))
        last = min(max(last, first + 1), len(ends))
        end = int(known_ends[last - 1]) if last else 0
        bins = _bins_ended(ends[first:last] - done, end - done)
        cell = torch.arange(done, end, device=ends.device)
        place = cell - starts[first:last].index_select(0, bins)
        width = widths[first:last].index_select(0, bins)
        row = place.div(width, rounding_mode="trunc")
        yield Cells(first, last - first, counts[first:last], bins, row, place - row * width)
        if last == len(ends):
            return
        first, done = last, end


def _bins_ended(ends: Tensor, cells: int) -> Tensor:
    """Count the bins that end at or before each cell, without an NPU's slow `searchsorted`."""
    ones = torch.ones_like(ends, dtype=torch.int32)
    marks = ones.new_zeros(cells + 1).index_add_(0, ends, ones)
    return marks[:cells].cumsum(0, dtype=torch.int32).long()


def _square_cells(bins: int, side: int, channels: int, device: torch.device) -> Iterator[Cells]:
    """Yield in chunks the cells of grids that all have one known size, which takes no wait."""
    length = max(1, _cells_at_once(channels) // side**2)
    for first in range(0, max(bins, 1), length):
        count = min(length, bins - first)
        axes = [torch.arange(size, device=device) for size in (count, side, side)]
        numbers = [grid.flatten() for grid in torch.meshgrid(axes, indexing="ij")]
        yield Cells(first, count, torch.full((count,), side**2, device="cpu"), *numbers)


class _Samples(NamedTuple):
    """A bin's `grid` samples along one axis, of which `taken` are read, from `skipped` on."""

    span: Span
    grid: Tensor
    skipped: Tensor
    taken: Tensor

    def at(self, cells: Cells, number: Tensor) -> Tensor:
        offset = (cells.of(self.skipped) + number + 0.5) * cells.of(self.span.size)
        return cells.of(self.span.start) + offset / cells.of(self.grid)


def _samples(span: Span, ratio: int, middle: Tensor | float, reach: float) -> _Samples:
    """Plan each bin's samples along one axis, on which the map is within `reach` of `middle`.

    Samples beyond it are 0, and all but one are skipped, so the work on a huge RoI is bounded by
    the map. A bin without samples gets one that is NaN.
    """
    start, size = span.start.detach(), span.size
    if ratio > 0:
        grid = torch.full_like(start, ratio)
        return _Samples(span, grid, torch.zeros_like(grid), grid.long())
    usable = (size > 0) & (start + size + middle).isfinite()
    grid = torch.where(usable, size.ceil(), 1)
    first, last = (
        torch.where(usable, (middle + side - start) / (size / grid), 0)
        .floor()
        .clamp(min=0)
        .minimum(grid - 1)
        for side in (-reach - 2, reach + 2)
    )
    # Samples are more than half a pixel apart, whatever rounding says of a huge bin.
    taken = (last - first + 1).clamp(1, 4 * reach + 12).long()
    return _Samples(Span(torch.where(usable, span.start, math.nan), size), grid, first, taken)


def pool_samples(
    features: Tensor,
    images: Tensor,
    down: Span,
    across: Span,
    ratio: int,
    *,
    largest: bool = False,
    frame: Frame | None = None,
) -> Tensor:
    """Return the mean or the `largest` of a grid of samples in each bin, in the working dtype.

    The result is `[rois, channels, rows, columns]`. With a `frame`, the spans lie along each RoI's
    own axes.
    """
    pixels = Pixels(features)
    shape = (len(images), down.start.shape[1], across.start.shape[2])

    def listed(values: Tensor) -> Tensor:
        return values.expand(shape).flatten()

    down, across = Span(*map(listed, down)), Span(*map(listed, across))
    images = listed(images[:, None, None])
    half_height, half_width = (pixels.height + 1) / 2, (pixels.width + 1) / 2
    if frame is None:
        ys = _samples(down, ratio, half_height - 1, half_height)
        xs = _samples(across, ratio, half_width - 1, half_width)
    else:
        frame = Frame(*map(listed, frame))
        dy, dx = half_height - 1 - frame.y, half_width - 1 - frame.x
        reach = math.hypot(half_height, half_width)
        ys = _samples(down, ratio, dy * frame.cos + dx * frame.sin, reach)
        xs = _samples(across, ratio, dx * frame.cos - dy * frame.sin, reach)

    held = features.shape[1] if largest else 0
    if ratio > 0:
        all_cells = _square_cells(len(images), ratio, held, features.device)
    else:
        all_cells = cells_of(ys.taken, xs.taken, held)
    chunks, share = [], 1 / (ys.grid * xs.grid)
    for cells in all_cells:
        y, x = ys.at(cells, cells.row), xs.at(cells, cells.column)
        if frame is not None:
            centre_y, centre_x, cos, sin = map(cells.of, frame)
            y, x = y * cos - x * sin + centre_y, y * sin + x * cos + centre_x
        if largest:
            values = pixels.sample(cells.of(images), y, x, clamp=True)
            every = torch.arange(len(values), device=values.device)
            chosen = largest_in_runs(values.detach(), every, cells.counts)
            chunks.append(take_by_column(values, chosen))
        else:
            rows, weights = pixels.corners(cells.of(images), y, x, clamp=True)
            weights = weights * cells.of(share)[:, None]
            chunks.append(pixels.mix(rows, weights, cells.bin, cells.bins))
    return as_maps(chunks, shape)
