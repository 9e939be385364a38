"""Finds each row's neighbours, and writes the two tables that the sparse kernels read.

A tiled table has one record for each tile of `ROWS` rows. A step is a tap that some row of the
tile has, and it is chained if a source row shares its site with later rows.

    ROWS          the rows, or -1 past the last
    TAPS * ROWS   each step's source rows, or -1
    2             the number of steps, and of chained steps
    TAPS          each step's tap
    TAPS          the chained steps
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.sparse.bitmap import _rank
from compat.backends.triton._jit.sparse.sites import LIMITS, _bisect, _reach


@triton.jit
def _record(table, tile, stride, TAPS: tl.constexpr, ROWS: tl.constexpr):
    """Return the addresses of a record's five parts."""
    start = table + tile.to(tl.int64) * stride
    counts = start + (1 + TAPS) * ROWS
    return start + tl.arange(0, ROWS), start + ROWS, counts, counts + 2, counts + 2 + TAPS


@triton.jit
def _find(keys, owners, ends, known, first_step, key, inside):
    """Return the first row with each key, or -1. With `ends`, `keys` is a bitmap."""
    if ends is not None:
        found = _rank(keys, ends, key, inside)
    else:
        found = _bisect(keys, owners, known, first_step, key, inside)
    return found


@triton.jit(do_not_specialize=["known", "first_step", "rows", *LIMITS])
def rank_by_taps(
    indices,
    ranks,
    keys,
    owners,
    ends,
    known,
    first_step,
    rows,
    limit0,
    limit1,
    limit2,
    limit3,
    AXES: tl.constexpr,
    WINDOW: tl.constexpr,
    INWARD: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Give each row a number, in whose order rows with like taps lie together."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = (row < rows)[:, None]
    # A larger window is sorted by its 31 middle taps.
    bit = tl.arange(0, BLOCK)[None, :]
    tap = bit + ((TAPS - 31) // 2 if TAPS > 31 else 0)
    key, inside = _reach(
        indices, row[:, None], live, tap, limit0, limit1, limit2, limit3, AXES, WINDOW, INWARD, TAPS
    )
    present = _find(keys, owners, ends, known, first_step, key, inside & (bit < 31)) >= 0
    mask = tl.sum(present.to(tl.int32) << bit, 1)
    # Its rank as a Gray code, in whose order neighbours differ in fewer taps.
    for level in tl.static_range(5):
        mask ^= mask >> (1 << level)
    tl.store(ranks + row, mask, row < rows)


@triton.jit(do_not_specialize=["known", "first_step", "rows", *LIMITS])
def find_neighbours(
    indices,
    order,
    links,
    table,
    pair_counts,
    stride,
    keys,
    owners,
    ends,
    known,
    first_step,
    rows,
    limit0,
    limit1,
    limit2,
    limit3,
    AXES: tl.constexpr,
    WINDOW: tl.constexpr,
    INWARD: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    SUBMANIFOLD: tl.constexpr,
    MIRROR: tl.constexpr,
):
    """Write a tile's record, and its pairs for each tap. `MIRROR` undoes a submanifold layer."""
    tile = tl.program_id(0)
    targets, sources, counts, taps, chains = _record(table, tile, stride, TAPS, ROWS)
    lane = tl.arange(0, ROWS)
    target = tile.to(tl.int64) * ROWS + lane
    live = (target < rows)[:, None]
    if order is not None:
        target = tl.load(order + target, target < rows, rows)
    tl.store(targets, tl.where(target < rows, target, -1))
    row = target[:, None]
    steps, chained_steps = 0, 0
    for first in range(0, TAPS, BLOCK):
        tap = first + tl.arange(0, BLOCK)
        sought = (tl.where(tap < TAPS, TAPS - 1 - tap, tap) if MIRROR else tap)[None, :]
        key, inside = _reach(
            indices, row, live, sought, limit0, limit1, limit2, limit3, AXES, WINDOW, INWARD, TAPS
        )
        source = _find(keys, owners, ends, known, first_step, key, inside)
        follows = source >= 0
        if SUBMANIFOLD:
            if links is not None:
                # Only the centre tap reads a repeated row, and it reads no other row of that site.
                follows &= tl.load(links + 2 * row + 1, live, 0) == 0
                source = tl.where(follows, source, -1)
            is_centre = live & (sought == TAPS // 2)
            source = tl.where(is_centre, row.to(tl.int32), source)
            follows &= ~is_centre
        pairs = tl.sum((source >= 0).to(tl.int32), 0)
        tl.store(pair_counts + tap.to(tl.int64) * tl.num_programs(0) + tile, pairs, tap < TAPS)
        used = pairs > 0
        step = steps + tl.cumsum(used.to(tl.int32), 0) - 1
        tl.store(sources + step[None, :] * ROWS + lane[:, None], source, used[None, :])
        tl.store(taps + step, tap, used)
        steps += tl.sum(used.to(tl.int32), 0)
        if links is not None:
            chained = tl.max(tl.load(links + 2 * source.to(tl.int64), follows, -1), 0) >= 0
            slot = chained_steps + tl.cumsum(chained.to(tl.int32), 0) - 1
            tl.store(chains + slot, step, chained)
            chained_steps += tl.sum(chained.to(tl.int32), 0)
    tl.store(counts, steps)
    tl.store(counts + 1, chained_steps)


@triton.jit
def list_pairs(
    table,
    ends,
    pairs,
    starts,
    stride,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Write each (row, neighbour), tap by tap. `ends` is the running sum of the tiles' counts."""
    tile, tiles = tl.program_id(0), tl.num_programs(0)
    targets, sources, counts, taps, _ = _record(table, tile, stride, TAPS, ROWS)
    row = tl.broadcast_to(tl.load(targets)[:, None], (ROWS, BLOCK))
    steps = tl.load(counts)
    for first in range(0, TAPS, BLOCK):
        step = first + tl.arange(0, BLOCK)[None, :]
        source = tl.load(sources + step * ROWS + tl.arange(0, ROWS)[:, None], step < steps, -1)
        present = (source >= 0).to(tl.int32)
        tap = tl.load(taps + step, step < steps, 0).to(tl.int64)
        end = tl.load(ends + tap * tiles + tile, step < steps, 0)
        place = end - tl.sum(present, 0)[None, :] + tl.cumsum(present, 0) - 1
        tl.store(pairs + 2 * place, row, source >= 0)
        tl.store(pairs + 2 * place + 1, source, source >= 0)
    if tile == 0:
        for first in range(0, TAPS + 1, BLOCK):
            bound = first + tl.arange(0, BLOCK).to(tl.int64)
            start = tl.load(ends + bound * tiles - 1, (bound > 0) & (bound <= TAPS), 0)
            tl.store(starts + bound, start, bound <= TAPS)
