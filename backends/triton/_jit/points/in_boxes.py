"""Which 3D boxes hold which points. A program takes a tile of points through all boxes."""

import triton
import triton.language as tl

from compat.backends.triton._jit.points.search import _own_centres, _position


@triton.jit
def _holds(box, live, x, y, z):
    """Tell whether boxes hold points. Side faces are outside; top and bottom are inside."""
    x, y = x - tl.load(box, live, 0), y - tl.load(box + 1, live, 0)
    bottom, height = tl.load(box + 2, live, 0), tl.load(box + 5, live, 0)
    length, width = tl.load(box + 3, live, 0), tl.load(box + 4, live, 0)
    yaw = tl.load(box + 6, live, 0)
    cos, sin = tl.cos(yaw), tl.sin(yaw)
    along, across = x * cos + y * sin, y * cos - x * sin
    level = (z >= bottom) & (z <= bottom + height)
    return level & (tl.abs(along) < length * 0.5) & (tl.abs(across) < width * 0.5)


@triton.jit(do_not_specialize=["size", "box_count"])
def search(
    points,
    boxes,
    found,
    size,
    box_count,
    FIRST_ONLY: tl.constexpr,
    POINTS: tl.constexpr,
    BOXES: tl.constexpr,
):
    """Fill `found` with each point's first box or -1, or else a flag for each point and box."""
    sample, point = _own_centres(size, POINTS)
    row, live = sample * size + point, point < size
    x, y, z = _position(points, row, live, 3)
    first = tl.zeros((POINTS, BOXES), tl.int32) + box_count
    for start in range(0, box_count, BOXES):
        box = start + tl.arange(0, BOXES)[None, :]
        inside = _holds(boxes + (sample * box_count + box) * 7, box < box_count, x, y, z)
        if FIRST_ONLY:
            first = tl.where(inside, tl.minimum(first, box), first)
        else:
            tl.store(found + row * box_count + box, inside.to(tl.int32), live & (box < box_count))
    if FIRST_ONLY:
        lowest = tl.min(first, 1)[:, None]
        tl.store(found + row, tl.where(lowest < box_count, lowest, -1), live)
