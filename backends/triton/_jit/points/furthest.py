"""Furthest-point sampling, with one program for each sample.

A point's gap is its squared distance to the nearest chosen one, and -inf if it may not be chosen.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.points.search import _position, _square_distance


@triton.jit
def _first_of_widest(gaps, points):
    return tl.min(tl.where(gaps == tl.max(gaps), points, 0x7FFFFFFF))


@triton.jit(do_not_specialize=["size", "count"])
def from_points(xyz, scratch, chosen, size, padded, count, HELD: tl.constexpr, TILE: tl.constexpr):
    """Fill `chosen` for a cloud, meeting every point at every choice.

    The first `HELD` tiles of points stay in registers, and the others go through the cache.
    `scratch` gets the rows x, y, z and gap, each `padded` to whole tiles.
    """
    sample = tl.program_id(0).to(tl.int64)
    xyz += sample * size * 3
    chosen += sample * count
    xs = scratch + sample * padded * 4
    ys = xs + padded
    zs = ys + padded
    stored_gaps = zs + padded
    lane = tl.arange(0, TILE)
    for start in range(0, padded, TILE):
        point = start + lane
        x, y, z = _position(xyz, point, point < size, 3)
        usable = (point < size) & (x * 0 + y * 0 + z * 0 == 0)
        tl.store(xs + point, x)
        tl.store(ys + point, y)
        tl.store(zs + point, z)
        tl.store(stored_gaps + point, tl.where(usable, float("inf"), float("-inf")))
    tl.debug_barrier()

    held = tl.arange(0, HELD)[:, None] * TILE + lane[None, :]
    held_x, held_y, held_z = tl.load(xs + held), tl.load(ys + held), tl.load(zs + held)
    held_gaps = tl.load(stored_gaps + held)
    last = 0
    tl.store(chosen, last)
    for step in range(1, count):
        last_x, last_y, last_z = tl.load(xs + last), tl.load(ys + last), tl.load(zs + last)
        squares = _square_distance(held_x, held_y, held_z, last_x, last_y, last_z)
        held_gaps = tl.where(squares < held_gaps, squares, held_gaps)
        widest = tl.max(held_gaps, 0)
        widest_at = tl.min(tl.where(held_gaps == widest[None, :], held, 0x7FFFFFFF), 0)
        for start in range(HELD * TILE, padded, TILE):
            point = start + lane
            x, y, z = tl.load(xs + point), tl.load(ys + point), tl.load(zs + point)
            square = _square_distance(x, y, z, last_x, last_y, last_z)
            gap = tl.load(stored_gaps + point)
            nearer = square < gap
            gap = tl.where(nearer, square, gap)
            tl.store(stored_gaps + point, gap, nearer)
            widest_at = tl.where(gap > widest, point, widest_at)
            widest = tl.maximum(gap, widest)
        last = _first_of_widest(widest, widest_at)
        tl.store(chosen + step, last)


@triton.jit(do_not_specialize=["size", "count"])
def from_buckets(
    xyz,
    planes,
    rows,
    gaps,
    lows,
    highs,
    chosen,
    size,
    bucket_size,
    count,
    BUCKETS: tl.constexpr,
    TILE: tl.constexpr,
):
    """Fill `chosen` for a cloud in buckets, skipping those that a choice cannot affect.

    Those are the buckets whose bounds lie as far from the last choice as their widest gap.
    Rounding never puts a point nearer than its bucket's bounds, so no choice changes. `planes`
    has the x, y and z of the points `rows`, bucket after bucket.
    """
    sample = tl.program_id(0).to(tl.int64)
    padded = BUCKETS * bucket_size
    xyz += sample * size * 3
    chosen += sample * count
    rows += sample * padded
    gaps += sample * padded
    xs = planes + sample * padded * 3
    ys = xs + padded
    zs = ys + padded
    bucket = tl.arange(0, BUCKETS)
    low_x, low_y, low_z = _position(lows, sample * BUCKETS + bucket, bucket < BUCKETS, 3)
    high_x, high_y, high_z = _position(highs, sample * BUCKETS + bucket, bucket < BUCKETS, 3)
    widest, widest_row = tl.zeros((BUCKETS,), tl.float32), tl.zeros((BUCKETS,), tl.int32)
    last = tl.zeros((), tl.int32)
    tl.store(chosen, last)
    for step in range(1, count):
        last_x, last_y, last_z = _position(xyz, last, last < size, 3)
        near_x = tl.minimum(tl.maximum(last_x, low_x), high_x)
        near_y = tl.minimum(tl.maximum(last_y, low_y), high_y)
        near_z = tl.minimum(tl.maximum(last_z, low_z), high_z)
        reached = _square_distance(near_x, near_y, near_z, last_x, last_y, last_z) < widest
        waiting = tl.where(reached | (step == 1), bucket, BUCKETS)
        current = tl.min(waiting)
        while current < BUCKETS:
            best = tl.full((TILE,), float("-inf"), tl.float32)
            best_row = tl.full((TILE,), 0x7FFFFFFF, tl.int32)
            for start in range(0, bucket_size, TILE):
                within = start + tl.arange(0, TILE)
                place, live = current * bucket_size + within, within < bucket_size
                x, y = tl.load(xs + place, live, 0), tl.load(ys + place, live, 0)
                z, row = tl.load(zs + place, live, 0), tl.load(rows + place, live, 0x7FFFFFFF)
                gap = tl.load(gaps + place, live, float("-inf"))
                square = _square_distance(x, y, z, last_x, last_y, last_z)
                gap = tl.where(square < gap, square, gap)
                tl.store(gaps + place, gap, live)
                better = (gap > best) | ((gap == best) & (row < best_row))
                best, best_row = tl.where(better, gap, best), tl.where(better, row, best_row)
            widest = tl.where(bucket == current, tl.max(best), widest)
            widest_row = tl.where(bucket == current, _first_of_widest(best, best_row), widest_row)
            current = tl.min(tl.where(bucket > current, waiting, BUCKETS))
        last = _first_of_widest(widest, widest_row)
        tl.store(chosen + step, last)


@triton.jit(do_not_specialize=["count"])
def from_table(table, chosen, size, count, BLOCK: tl.constexpr):
    """Fill `chosen` for a cloud that is given by a table of its points' distances."""
    sample = tl.program_id(0).to(tl.int64)
    table += sample * size * size
    chosen += sample * count
    point = tl.arange(0, BLOCK)
    live = point < size
    diagonal = tl.load(table + point.to(tl.int64) * (size + 1), live, 0).to(tl.float32)
    gaps = tl.where(live & (diagonal * 0 == 0), float("inf"), float("-inf"))
    last = tl.zeros((), tl.int32)
    tl.store(chosen, last)
    for step in range(1, count):
        distances = tl.load(table + last.to(tl.int64) * size + point, live, 0).to(tl.float32)
        gaps = tl.where(distances < gaps, distances, gaps)
        last = _first_of_widest(gaps, point)
        tl.store(chosen + step, last)
