"""Sites as one bit for each cell of a grid, which sorts them and finds them without a search.

Each word of `marks` has 32 cells, and `ends` counts the sites up to the end of each word. So a
site's row is its word's end, less the marks from its own bit on.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.sparse.sites import LIMITS, _reach, _store_site


@triton.jit
def _count_ones(word):
    word = word.to(tl.uint32)
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _rank(marks, ends, key, inside):
    """Return the row with each key, or -1."""
    word, bit = (key >> 5).to(tl.int32), (key & 31).to(tl.uint32)
    from_here = tl.load(marks + word, inside, 0).to(tl.uint32) >> bit
    present = (from_here & 1) != 0
    return tl.where(present, tl.load(ends + word, present, 0) - _count_ones(from_here), -1)


@triton.jit(do_not_specialize=["rows", *LIMITS])
def mark_reached(
    indices,
    marks,
    counts,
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
    """Set the bit of each site that a row reaches, and count each word's bits."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    for first in range(0, TAPS, BLOCK):
        tap = first + tl.arange(0, BLOCK)[None, :]
        key, inside = _reach(
            indices, row, live, tap, limit0, limit1, limit2, limit3, AXES, WINDOW, INWARD, TAPS
        )
        word, bit = (key >> 5).to(tl.int32), 1 << (key & 31).to(tl.int32)
        before = tl.atomic_or(marks + word, bit, inside, sem="relaxed")
        is_new = inside & ((before & bit) == 0)
        tl.atomic_add(counts + word, is_new.to(tl.int32), is_new, sem="relaxed")


@triton.jit(do_not_specialize=["words", *LIMITS])
def list_marked(
    marks,
    ends,
    indices,
    words,
    limit0,
    limit1,
    limit2,
    limit3,
    AXES: tl.constexpr,
    WORDS: tl.constexpr,
):
    """Write the marked sites in their order."""
    word = tl.program_id(0) * WORDS + tl.arange(0, WORDS)
    left = tl.load(marks + word, word < words, 0)
    count = _count_ones(left)
    row = tl.load(ends + word, count > 0, 0) - count
    for turn in range(tl.max(count, 0)):
        key = word * 32 + _count_ones((left - 1) & ~left)
        _store_site(indices, row + turn, key, turn < count, limit0, limit1, limit2, limit3, AXES)
        left &= left - 1
