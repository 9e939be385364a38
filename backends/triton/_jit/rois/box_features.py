"""BorderAlign, with a lane for each result. Neighbouring lanes take the sides of nearby boxes."""

import triton
import triton.language as tl

from compat.backends.triton._jit.bilinear import _add_sample, _spread


@triton.jit
def _lanes(boxes, size, count, channels, height, width, BLOCK: tl.constexpr):
    """Return this program's places in the result, where their planes start, and their sides.

    A side is its first corner, and the lengths that it runs down and across from there.
    """
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = place < size
    side, row = place % 4, place // 4 // count
    image = row // channels
    box = boxes + (image * count + place // 4 % count) * 4
    left, top = tl.load(box, live, 0), tl.load(box + 1, live, 0)
    right, bottom = tl.load(box + 2, live, 0), tl.load(box + 3, live, 0)
    plane = ((image * 4 + side) * channels + row % channels).to(tl.int64) * height * width
    y, x = tl.where(side < 2, top, bottom), tl.where(side < 2, left, right)
    down = tl.where(side == 1, bottom - top, tl.where(side == 3, top - bottom, 0.0))
    across = tl.where(side == 0, right - left, tl.where(side == 2, left - right, 0.0))
    return place, live, plane, y, x, down, across


@triton.jit
def _sample_at(step, steps, y, x, down, across):
    """Return the place of a side's sample. The plain division is approximate."""
    zeros = tl.zeros(y.shape, tl.float32)
    share = tl.div_rn(zeros + step, zeros + steps)
    return y + down * share, x + across * share


@triton.jit(do_not_specialize=["size", "count", "channels", "height", "width", "steps"])
def largest_on_sides(
    maps, boxes, largest, winners, size, count, channels, height, width, steps, BLOCK: tl.constexpr
):
    """Fill `largest`, and `winners` with the step of the first such sample. NaN wins."""
    place, live, plane, y, x, down, across = _lanes(
        boxes, size, count, channels, height, width, BLOCK
    )
    zeros = tl.zeros((BLOCK,), tl.float32)
    best, winner = zeros - float("inf"), tl.zeros((BLOCK,), tl.int32)
    for step in range(steps + 1):
        at_y, at_x = _sample_at(step, steps, y, x, down, across)
        value = _add_sample(
            zeros, maps + plane, 1.0, at_y, at_x, live, live, height, width, 1, True
        )
        wins = (value > best) | ((value != value) & (best == best))
        best, winner = tl.where(wins, value, best), tl.where(wins, step, winner)
    tl.store(largest + place, best, live)
    tl.store(winners + place, winner, live)


@triton.jit(do_not_specialize=["size", "count", "channels", "height", "width", "steps"])
def spread_to_winners(
    sums, boxes, grad, winners, size, count, channels, height, width, steps, BLOCK: tl.constexpr
):
    """Add each result's gradient to the four pixels of its sample."""
    place, live, plane, y, x, down, across = _lanes(
        boxes, size, count, channels, height, width, BLOCK
    )
    at_y, at_x = _sample_at(tl.load(winners + place, live, 0), steps, y, x, down, across)
    part = tl.load(grad + place, live, 0).to(tl.float32)
    _spread(sums + plane, part, at_y, at_x, live, live, height, width, 1, True)
