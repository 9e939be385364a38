"""Greedy suppression of boxes that come best first, one block of them at a time.

An `OFFSET` of `None` means that the boxes are rotated.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.box_iou_rotated import _pair_overlap


@triton.jit
def _box(boxes, row, live, OFFSET: tl.constexpr):
    left, top = tl.load(boxes + 4 * row, live, 0), tl.load(boxes + 4 * row + 1, live, 0)
    right, bottom = tl.load(boxes + 4 * row + 2, live, 0), tl.load(boxes + 4 * row + 3, live, 0)
    return left, top, right, bottom, (right - left + OFFSET) * (bottom - top + OFFSET)


@triton.jit
def _upright_iou(boxes, first, first_live, second, second_live, OFFSET: tl.constexpr):
    """A NaN in a box reaches the ratio through its area, so that box meets no other."""
    left, top, right, bottom, area = _box(boxes, first, first_live, OFFSET)
    x1, y1, x2, y2, other_area = _box(boxes, second, second_live, OFFSET)
    across = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1) + OFFSET, 0.0)
    down = tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1) + OFFSET, 0.0)
    shared = across * down
    whole = area + other_area - shared
    # The plain division is approximate, which could move a ratio over the threshold.
    return tl.div_rn(shared, tl.where(whole <= 0, 1.0, whole))


@triton.jit
def _hits(boxes, labels, first, first_live, second, second_live, threshold, OFFSET: tl.constexpr):
    if OFFSET is None:
        iou = _pair_overlap(boxes, first, first_live, boxes, second, second_live, "iou")
    else:
        iou = _upright_iou(boxes, first, first_live, second, second_live, OFFSET)
    hits = iou > threshold
    if labels is not None:
        hits &= tl.load(labels + first, first_live, 0) == tl.load(labels + second, second_live, 0)
    return hits & first_live & second_live


@triton.jit(do_not_specialize=["start", "end"])
def settle(boxes, labels, keep, start, end, threshold, OFFSET: tl.constexpr, BLOCK: tl.constexpr):
    """One program decides the boxes from `start` to `end` among themselves, in order."""
    row = start.to(tl.int64) + tl.arange(0, BLOCK)
    stays = tl.load(keep + row, row < end, 0) != 0
    leader = tl.min(tl.where(stays, row, end))
    while leader < end:
        later = stays & (row > leader)
        first = leader + tl.zeros((1,), tl.int64)  # The interpreter cannot broadcast a scalar mask.
        stays &= ~_hits(boxes, labels, first, first < end, row, later, threshold, OFFSET)
        leader = tl.min(tl.where(stays & later, row, end))
    tl.store(keep + row, stays.to(tl.int8), row < end)


@triton.jit(do_not_specialize=["start", "count"])
def sweep(
    boxes,
    labels,
    keep,
    start,
    count,
    threshold,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Drops the later boxes that are hit by a kept one of the whole block at `start`."""
    row = tl.program_id(0).to(tl.int64) * ROWS + start + BLOCK + tl.arange(0, ROWS)[:, None]
    waiting = tl.load(keep + row, row < count, 0) != 0
    hit = tl.zeros((ROWS, GROUP), tl.int32)
    for first in range(0, BLOCK, GROUP):
        leader = start.to(tl.int64) + first + tl.arange(0, GROUP)[None, :]
        kept = tl.load(keep + leader, leader < count, 0) != 0
        hit |= _hits(boxes, labels, leader, kept, row, waiting, threshold, OFFSET).to(tl.int32)
    tl.store(keep + row, 0, waiting & (tl.max(hit, 1)[:, None] != 0))
