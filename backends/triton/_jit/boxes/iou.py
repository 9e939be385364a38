"""Overlaps of upright boxes."""

import triton
import triton.language as tl

from compat.backends.triton._jit.tiles import _tile


@triton.jit
def _box(boxes, row, live, OFFSET: tl.constexpr):
    left, top = tl.load(boxes + 4 * row, live, 0), tl.load(boxes + 4 * row + 1, live, 0)
    right, bottom = tl.load(boxes + 4 * row + 2, live, 0), tl.load(boxes + 4 * row + 3, live, 0)
    return left, top, right, bottom, (right - left + OFFSET) * (bottom - top + OFFSET)


@triton.jit
def _shared_length(low, high, other_low, other_high, OFFSET: tl.constexpr):
    begins = tl.maximum(low, other_low, tl.PropagateNan.ALL)
    ends = tl.minimum(high, other_high, tl.PropagateNan.ALL)
    return tl.maximum(ends - begins + OFFSET, 0.0, tl.PropagateNan.ALL)


@triton.jit
def _upright_overlap(first, i, i_live, second, j, j_live, MODE: tl.constexpr, OFFSET: tl.constexpr):
    left, top, right, bottom, area = _box(first, i, i_live, OFFSET)
    x1, y1, x2, y2, other_area = _box(second, j, j_live, OFFSET)
    across = _shared_length(left, right, x1, x2, OFFSET)
    shared = across * _shared_length(top, bottom, y1, y2, OFFSET)
    whole = area + other_area - shared if MODE == "iou" else area + tl.zeros_like(shared)
    whole = tl.where(whole <= 0, 1.0, whole)
    # The plain division is approximate, which could move a ratio over a threshold. The exact one
    # takes a slow path for a numerator of 0, which most pairs have.
    apart = (shared == 0) & (whole > 0)
    return tl.where(apart, 0.0, tl.div_rn(tl.where(apart, 1.0, shared), whole))


@triton.jit(do_not_specialize=["rows", "columns"])
def forward(
    first,
    second,
    overlaps,
    rows,
    columns,
    MODE: tl.constexpr,
    ALIGNED: tl.constexpr,
    OFFSET: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill the table `overlaps`, which has one row if the boxes are aligned."""
    row, column, live = _tile(rows, columns, ROWS, BLOCK)
    j_live = column < columns
    i, i_live = column if ALIGNED else row, j_live if ALIGNED else row < rows
    overlap = _upright_overlap(first, i, i_live, second, column, j_live, MODE, OFFSET)
    tl.store(overlaps + row * columns + column, overlap, live)
