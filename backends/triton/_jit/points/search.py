"""Searches in which a program takes a few centres through their sample's points, tile by tile."""

import triton
import triton.language as tl


@triton.jit
def _position(points, row, live, AXES: tl.constexpr):
    at = points + row.to(tl.int64) * AXES
    x, y = tl.load(at, live, 0), tl.load(at + 1, live, 0)
    return x, y, tl.load(at + 2, live, 0) if AXES == 3 else tl.zeros_like(x)


@triton.jit
def _square_distance(x, y, z, to_x, to_y, to_z):
    """Return the square distance, summed in the reference's order so that the bits agree."""
    return (x - to_x) * (x - to_x) + (y - to_y) * (y - to_y) + (z - to_z) * (z - to_z)


@triton.jit
def _own_centres(centre_count, CENTRES: tl.constexpr):
    """Return this program's sample, and a column of that sample's centres."""
    tiles = tl.cdiv(centre_count, CENTRES)
    centre = tl.program_id(0) % tiles * CENTRES + tl.arange(0, CENTRES)[:, None]
    return (tl.program_id(0) // tiles).to(tl.int64), centre


@triton.jit
def _stacked_spans(point_counts, centre_counts, fault, samples, centre, size, centre_count):
    """Return the rows at which each centre's sample begins and ends; none for bad counts."""
    begin = tl.zeros(centre.shape, tl.int64)
    end = begin
    points_before, centres_before = tl.zeros((), tl.int64), tl.zeros((), tl.int64)
    bad = tl.zeros((), tl.int1)
    for sample in range(samples):
        points, centres = tl.load(point_counts + sample), tl.load(centre_counts + sample)
        bad |= (points < 0) | (points > size) | (centres < 0) | (centres > centre_count)
        reached = centre >= centres_before
        begin = tl.where(reached, points_before, begin)
        points_before += points
        centres_before += centres
        end = tl.where(reached, points_before, end)
    bad |= (points_before != size) | (centres_before != centre_count)
    tl.store(fault, 1, bad)
    return tl.where(bad, 0, begin).to(tl.int32), tl.where(bad, 0, end).to(tl.int32)


@triton.jit(do_not_specialize=["samples", "size", "centre_count", "count"])
def ball_query(
    xyz,
    centres,
    indices,
    point_counts,
    centre_counts,
    fault,
    samples,
    size,
    centre_count,
    count,
    low,
    high,
    SHELL: tl.constexpr,
    AS_ROWS: tl.constexpr,
    CENTRES: tl.constexpr,
    POINTS: tl.constexpr,
):
    """Fill `indices` with the first points whose squared distances lie in [low, high).

    With the counts of `samples`, the points are stacked, and an empty ball starts with -1. With
    `AS_ROWS` too, the indices are rows of the stack, and all the padding is -1.
    """
    sample, centre = _own_centres(centre_count, CENTRES)
    live, row = centre < centre_count, sample * centre_count + centre
    xyz += sample * size * 3
    slots = indices + row * count
    to_x, to_y, to_z = _position(centres, row, live, 3)
    if point_counts is None:
        begin, start, stop = 0, 0, size
    else:
        begin, end = _stacked_spans(
            point_counts, centre_counts, fault, samples, centre, size, centre_count
        )
        start, stop = tl.min(begin), tl.max(end)
    found = tl.where(live, 0, count)
    while (start < stop) & (tl.min(found) < count):
        point = start + tl.arange(0, POINTS)[None, :]
        x, y, z = _position(xyz, point, point < stop, 3)
        squares = _square_distance(tl.where(point < stop, x, float("nan")), y, z, to_x, to_y, to_z)
        inside = squares < high
        if SHELL:
            inside &= (squares >= low) | (squares == 0)
        if point_counts is not None:
            inside &= (point >= begin) & (point < end)
        new = tl.sum(inside.to(tl.int32), 1)[:, None]
        if tl.max(tl.where(found < count, new, 0)) > 0:
            slot = found + tl.cumsum(inside.to(tl.int32), 1) - 1
            tl.store(slots + slot, point if AS_ROWS else point - begin, inside & (slot < count))
            found += new
        start += POINTS

    tl.debug_barrier()  # Another thread may have stored a row's first point.
    first = tl.load(slots, live & (found > 0), 0)
    for first_slot in range(0, count, 32):
        spare = first_slot + tl.arange(0, 32)[None, :]
        padding = first if point_counts is None else tl.where((spare == 0) | AS_ROWS, -1, first)
        tl.store(slots + spare, padding, live & (spare >= found) & (spare < count))


@triton.jit(
    do_not_specialize=["samples", "size", "centre_count", "k", "centre_stride", "rank_stride"]
)
def nearest(
    xyz,
    centres,
    indices,
    distances,
    point_counts,
    centre_counts,
    fault,
    samples,
    size,
    centre_count,
    k,
    centre_stride,
    rank_stride,
    AXES: tl.constexpr,
    SLOTS: tl.constexpr,
    CENTRES: tl.constexpr,
    POINTS: tl.constexpr,
):
    """Fill `indices`, and `distances` if given, for each centre's `k` nearest points.

    Each centre holds its `k` best in any order, beside their ranks, so that nothing is sorted.
    Squares are compared by their bits, which leaves a value above infinity for "no point".
    With the counts of `samples`, the points are stacked, and the results are `stacked_knn`'s.
    """
    INFINITE: tl.constexpr = 0x7F800000
    NO_POINT: tl.constexpr = 0x7FFFFFFF
    sample, centre = _own_centres(centre_count, CENTRES)
    live = centre < centre_count
    xyz += sample * size * AXES
    to_x, to_y, to_z = _position(centres, sample * centre_count + centre, live, AXES)
    rank = tl.arange(0, SLOTS)[None, :] + tl.zeros((CENTRES, SLOTS), tl.int32)
    used = rank < k
    best, best_point = tl.where(used, NO_POINT, -1), tl.zeros_like(rank)
    worst = tl.where(live, NO_POINT, -1)
    if point_counts is None:
        first, stop = 0, size
    else:
        begin, end = _stacked_spans(
            point_counts, centre_counts, fault, samples, centre, size, centre_count
        )
        first, stop = tl.min(begin), tl.max(end)
    for start in range(first, stop, POINTS):
        point = start + tl.arange(0, POINTS)[None, :]
        x, y, z = _position(xyz, point, point < size, AXES)
        squares = _square_distance(x, y, z, to_x, to_y, to_z)
        bits = tl.minimum(squares.to(tl.uint32, bitcast=True), INFINITE).to(tl.int32)
        bits = tl.where(point < size, bits, NO_POINT)
        if point_counts is not None:
            bits = tl.where((point >= begin) & (point < end) & (bits < INFINITE), bits, NO_POINT)
        least = tl.min(bits, 1)[:, None]
        while tl.max((least < worst).to(tl.int32)) > 0:
            least_point = tl.min(tl.where(bits == least, point, NO_POINT), 1)[:, None]
            # Equal squares come in the order of their points, so a newcomer goes behind them.
            behind = (best > least) & (least < worst)
            evicted = behind & (rank == k - 1)
            new_rank = k - tl.sum(behind.to(tl.int32), 1)[:, None]
            rank = tl.where(evicted, new_rank, rank + behind.to(tl.int32))
            best = tl.where(evicted, least, best)
            best_point = tl.where(evicted, least_point, best_point)
            worst = tl.where(live, tl.max(best, 1)[:, None], -1)
            bits = tl.where(point == least_point, NO_POINT, bits)
            least = tl.min(bits, 1)[:, None]

    place = sample * centre_count * k + centre.to(tl.int64) * centre_stride
    place += rank.to(tl.int64) * rank_stride
    if point_counts is not None:
        best_point = tl.where(best == NO_POINT, -1, best_point)
    tl.store(indices + place, best_point, live & used)
    if point_counts is not None:
        square = tl.minimum(best, INFINITE).to(tl.float32, bitcast=True)
        tl.store(distances + place, square, live & used)
    elif distances is not None:
        exists = used & (best != NO_POINT)
        near_x, near_y, near_z = _position(xyz, best_point, exists, AXES)
        distance = tl.sqrt_rn(_square_distance(near_x, near_y, near_z, to_x, to_y, to_z))
        tl.store(distances + place, tl.where(exists, distance, float("inf")), live & used)
