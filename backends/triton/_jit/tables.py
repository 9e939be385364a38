"""Turns `[rows, taps]` neighbours into the two tables that the sparse kernels read.

A tiled table has one record for each tile of `ROWS` rows with similar taps. A step is a tap that
some row of the tile has, and it is chained if a source row shares its site with later rows.

    ROWS          the rows, or -1 past the last
    TAPS * ROWS   each step's source rows, or -1
    2             the number of steps, and of chained steps
    TAPS          each step's tap
    TAPS          the chained steps
"""

import triton
import triton.language as tl


@triton.jit
def _record(table, tile, stride, TAPS: tl.constexpr, ROWS: tl.constexpr):
    """The addresses of a record's five parts."""
    start = table + tile.to(tl.int64) * stride
    counts = start + (1 + TAPS) * ROWS
    return start + tl.arange(0, ROWS), start + ROWS, counts, counts + 2, counts + 2 + TAPS


@triton.jit(do_not_specialize=["rows"])
def arrange(
    neighbours,
    order,
    links,
    table,
    stride,
    rows,
    MIRROR: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """With `MIRROR`, the table that undoes a submanifold layer's."""
    targets, sources, counts, taps, chains = _record(table, tl.program_id(0), stride, TAPS, ROWS)
    lane = tl.arange(0, ROWS)
    place = tl.program_id(0).to(tl.int64) * ROWS + lane
    live = place < rows
    row = tl.load(order + place, live, -1)
    tl.store(targets, row)
    steps, chained_steps = 0, 0
    for first in range(0, TAPS, BLOCK):
        tap = first + tl.arange(0, BLOCK)
        wanted = live[:, None] & (tap < TAPS)[None, :]
        if MIRROR:
            # A repeated row is read only by the centre tap, which reads no other row of its site.
            off_centre = (tap != TAPS // 2)[None, :]
            wanted &= ~(off_centre & (tl.load(links + 2 * row + 1, live, 0) != 0)[:, None])
        column = TAPS - 1 - tap if MIRROR else tap
        source = tl.load(neighbours + row[:, None] * TAPS + column[None, :], wanted, -1)
        used = tl.max(source, 0) >= 0
        step = steps + tl.cumsum(used.to(tl.int32), 0) - 1
        tl.store(sources + step[None, :] * ROWS + lane[:, None], source, used[None, :])
        tl.store(taps + step, tap, used)
        steps += tl.sum(used.to(tl.int32), 0)
        if links is not None:
            follows = source >= 0
            if MIRROR:
                follows &= off_centre
            chained = tl.max(tl.load(links + 2 * source.to(tl.int64), follows, -1), 0) >= 0
            slot = chained_steps + tl.cumsum(chained.to(tl.int32), 0) - 1
            tl.store(chains + slot, step, chained)
            chained_steps += tl.sum(chained.to(tl.int32), 0)
    tl.store(counts, steps)
    tl.store(counts + 1, chained_steps)


@triton.jit(do_not_specialize=["rows"])
def list_pairs(
    neighbours,
    ends,
    pairs,
    starts,
    rows,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each (row, neighbour), tap by tap. `ends` is the running sum of the tiles' counts."""
    tile = tl.program_id(0)
    row = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    for first in range(0, TAPS, BLOCK):
        tap = first + tl.arange(0, BLOCK)[None, :]
        neighbour = tl.load(neighbours + row * TAPS + tap, (row < rows) & (tap < TAPS), -1)
        present = neighbour >= 0
        end = tl.load(ends + tap.to(tl.int64) * tl.num_programs(0) + tile, tap < TAPS, 0)
        count = tl.sum(present.to(tl.int32), 0)[None, :]
        place = end - count + tl.cumsum(present.to(tl.int32), 0) - 1
        tl.store(pairs + 2 * place, tl.broadcast_to(row, (ROWS, BLOCK)), present)
        tl.store(pairs + 2 * place + 1, neighbour, present)
        tl.store(starts + 1 + tap, end, (tap < TAPS) & (tile == tl.num_programs(0) - 1))
