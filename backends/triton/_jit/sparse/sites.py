"""Sites as keys, and the keys that a window reaches from them.

A key is a site's place in a dense `[batch, *limits]` grid. `WINDOW` holds five 32-bit fields for
each axis, since older releases of Triton take no tuples.
"""

import triton
import triton.language as tl

LIMITS = ["limit0", "limit1", "limit2", "limit3"]


@triton.jit
def _along(
    position,
    tap,
    INWARD: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    DILATION: tl.constexpr,
    LATER_TAPS: tl.constexpr,
):
    """Return the coordinate at a tap's other end, negative if it falls between two sites."""
    shift = (tap // LATER_TAPS % SIZE).to(tl.int64) * DILATION - PADDING
    if INWARD:
        reached = tl.where((position - shift) % STRIDE == 0, (position - shift) // STRIDE, -1)
    else:
        reached = position * STRIDE + shift
    return reached


@triton.jit
def _reach(
    indices,
    row,
    live,
    tap,
    limit0,
    limit1,
    limit2,
    limit3,
    AXES: tl.constexpr,
    WINDOW: tl.constexpr,
    INWARD: tl.constexpr,
    TAPS: tl.constexpr,
):
    """Return for `[rows, taps]` the key at the tap's other end, and whether it is in the grid."""
    site = indices + row * (1 + AXES)
    key = tl.load(site, live, 0).to(tl.int64)
    inside = live & (tap < TAPS)
    for axis in tl.static_range(AXES):
        limit = (limit0, limit1, limit2, limit3)[axis]
        reached = _along(
            tl.load(site + 1 + axis, live, 0).to(tl.int64),
            tap,
            INWARD,
            WINDOW >> (160 * axis) & 0x7FFFFFFF,
            WINDOW >> (160 * axis + 32) & 0x7FFFFFFF,
            WINDOW >> (160 * axis + 64) & 0x7FFFFFFF,
            WINDOW >> (160 * axis + 96) & 0x7FFFFFFF,
            WINDOW >> (160 * axis + 128) & 0x7FFFFFFF,
        )
        inside &= (reached >= 0) & (reached < limit)
        key = key * limit + reached
    return key, inside


@triton.jit(do_not_specialize=["rows", *LIMITS])
def pack(
    indices, keys, rows, limit0, limit1, limit2, limit3, AXES: tl.constexpr, ROWS: tl.constexpr
):
    """Fill `keys` with one number for each site, in whose order the sites sort."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    site = indices + row * (1 + AXES)
    key = tl.load(site, row < rows, 0).to(tl.int64)
    for axis in tl.static_range(AXES):
        key = key * (limit0, limit1, limit2, limit3)[axis] + tl.load(site + 1 + axis, row < rows, 0)
    tl.store(keys + row, key, row < rows)


@triton.jit
def _store_site(indices, row, key, live, limit0, limit1, limit2, limit3, AXES: tl.constexpr):
    site = indices + row.to(tl.int64) * (1 + AXES)
    for done in tl.static_range(AXES):
        limit = (limit0, limit1, limit2, limit3)[AXES - 1 - done]
        tl.store(site + AXES - done, key % limit, live)
        key //= limit
    tl.store(site, key, live)


@triton.jit(do_not_specialize=["rows", *LIMITS])
def unpack(
    keys, indices, rows, limit0, limit1, limit2, limit3, AXES: tl.constexpr, ROWS: tl.constexpr
):
    """Fill `indices` with the site that each key stands for."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    key = tl.load(keys + row, row < rows, 0)
    _store_site(indices, row, key, row < rows, limit0, limit1, limit2, limit3, AXES)


@triton.jit(do_not_specialize=["rows"])
def link(keys, owners, links, rows, ROWS: tl.constexpr):
    """Write for each row the next row at its site or -1, and whether an earlier one is there."""
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = place < rows
    key = tl.load(keys + place, live, 0)
    goes_on = tl.load(keys + place + 1, place + 1 < rows, -1) == key
    is_repeat = tl.load(keys + place - 1, live & (place > 0), -1) == key
    row = tl.load(owners + place, live, 0)
    tl.store(links + 2 * row, tl.load(owners + place + 1, live & goes_on, -1), live)
    tl.store(links + 2 * row + 1, is_repeat.to(tl.int32), live)


@triton.jit(do_not_specialize=["rows", *LIMITS])
def list_reached(
    indices,
    keys,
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
    SLOTS: tl.constexpr,
):
    """Write the keys that each row reaches, at the front of its `SLOTS` places."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    used = tl.zeros((ROWS, 1), tl.int32)
    for first in range(0, TAPS, BLOCK):
        tap = first + tl.arange(0, BLOCK)[None, :]
        key, inside = _reach(
            indices,
            row,
            row < rows,
            tap,
            limit0,
            limit1,
            limit2,
            limit3,
            AXES,
            WINDOW,
            INWARD,
            TAPS,
        )
        slot = used + tl.cumsum(inside.to(tl.int32), 1) - 1
        tl.store(keys + row * SLOTS + slot, key, inside & (slot < SLOTS))
        used += tl.sum(inside.to(tl.int32), 1)[:, None]


@triton.jit
def _bisect(keys, owners, known, first_step, key, inside):
    """Return the first row with each key, or -1, among the `known` sorted keys."""
    key = key.to(keys.dtype.element_ty)
    place = tl.zeros_like(inside.to(tl.int32))
    step = first_step
    while step > 0:
        ahead = place + step
        valid = inside & (ahead <= known)
        place = tl.where(valid & (tl.load(keys - 1 + ahead, valid, 0) < key), ahead, place)
        step >>= 1
    inside &= place < known
    inside &= tl.load(keys + place, inside, 0) == key
    if owners is not None:
        place = tl.load(owners + place, inside, 0).to(tl.int32)
    return tl.where(inside, place, -1)
