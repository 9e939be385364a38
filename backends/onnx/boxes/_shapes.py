"""The overlaps of each kind of box, which has a row of a matrix."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from compat.backends.onnx._graph import (
    Value,
    concat,
    constant,
    maximum,
    minimum,
    op,
    stack,
    where,
)

# Each is `[polygons, 4]`, and the corners run from +x towards +y.
_Corners = tuple[Value, Value]
_NEXT = [1, 2, 3, 0]
_EPSILON = torch.finfo(torch.float32).eps


class Shape(NamedTuple):
    """A kind of box: its area or volume, its (x1, y1, x2, y2), and what two rows share."""

    size: Callable[[Value], Value]
    bounds: Callable[[Value], Value]
    shared: Callable[[Value, Value], Value]


def ratio(shared: Value, first: Value, second: Value, mode: str) -> Value:
    """Return a shared size over the union ("iou"), over `first` ("iof"), or as it is."""
    if mode == "intersection":
        return shared
    whole = first + second - shared if mode == "iou" else first
    return shared / where(whole <= 0, 1.0, whole)


def upright_overlaps(first: Value, second: Value, mode: str, offset: int) -> Value:
    """Return the overlaps of boxes (x1, y1, x2, y2) that broadcast against each other."""

    def side(axis: int) -> Value:
        high = minimum(first[..., axis + 2], second[..., axis + 2])
        return (high - maximum(first[..., axis], second[..., axis]) + offset).clamp(0)

    def area(boxes: Value) -> Value:
        return (boxes[..., 2] - boxes[..., 0] + offset) * (boxes[..., 3] - boxes[..., 1] + offset)

    return ratio(side(0) * side(1), area(first), area(second), mode)


def is_broken(boxes: Value) -> Value:
    """Tell which boxes are not finite."""
    return ~boxes.is_finite().all(1)


def may_overlap(shape: Shape, first: Value, second: Value) -> Value:
    """Tell for every pair, `[first, second]`, whether both are finite and their bounds meet."""
    a, b = (where(is_broken(x)[:, None], math.nan, shape.bounds(x)) for x in (first, second))
    a = a[:, None]
    across = (a[..., 0] <= b[:, 2]) & (b[:, 0] <= a[..., 2])
    return across & (a[..., 1] <= b[:, 3]) & (b[:, 1] <= a[..., 3])


def paired_overlaps(shape: Shape, first: Value, second: Value, mode: str) -> Value:
    """Return the overlap of each pair of matching rows."""
    sizes = shape.size(first), shape.size(second)
    return ratio(minimum(shape.shared(first, second), minimum(*sizes)), *sizes, mode)


def _shared_area(first: _Corners, second: _Corners) -> Value:
    """Return the area that two simple polygons share.

    A polygon is a signed sum of the strips under its edges. The product of two such sums leaves,
    for each pair of edges, half the area between them. So no outline is built, and nothing special
    happens where corners or edges meet.
    """
    ours = [value[:, :, None] for value in _edges(first)]
    theirs = [value[:, None] for value in _edges(second)]
    left = maximum(minimum(ours[0], ours[1]), minimum(theirs[0], theirs[1]))
    right = minimum(maximum(ours[0], ours[1]), maximum(theirs[0], theirs[1]))
    start, end = (_height(x, *ours) - _height(x, *theirs) for x in (left, right))
    spread = op("Abs", start) + op("Abs", end)
    gaps = where(start * end < 0, (start * start + end * end) / spread, spread)
    strips = (right - left).clamp(0) * gaps / 4
    is_opposed = op("Xor", ours[1] > ours[0], theirs[1] > theirs[0])
    area = where(is_opposed, strips, -strips).sum(2).sum(1)
    # Polygons that lie apart must give exactly 0, and not what rounding leaves of the strips.
    return where(area <= 2 * _EPSILON * strips.sum(2).sum(1), 0.0, area)


def _edges(corners: _Corners) -> list[Value]:
    """Return each edge's first and last x, and its first and last y."""
    return [end for axis in corners for end in (axis, axis.take(constant(_NEXT), 1))]


def _height(x: Value, first_x: Value, last_x: Value, first_y: Value, last_y: Value) -> Value:
    run = last_x - first_x
    return first_y + ((x - first_x) / where(run.eq(0), 1.0, run)).clamp(0, 1) * (last_y - first_y)


def _rectangle(boxes: Value) -> _Corners:
    signs = [0.5, -0.5, -0.5, 0.5], [0.5, 0.5, -0.5, -0.5]
    return boxes[:, 2:3].clamp(0) * constant(signs[0]), boxes[:, 3:4].clamp(0) * constant(signs[1])


def _turned(x: Value, y: Value, angles: Value) -> _Corners:
    cos, sin = op("Cos", angles), op("Sin", angles)
    return x * cos - y * sin, x * sin + y * cos


def _around(x: Value, y: Value) -> Value:
    return stack([x.amin(1), y.amin(1), x.amax(1), y.amax(1)], 1)


def _rotated_size(boxes: Value) -> Value:
    return boxes[:, 2].clamp(0) * boxes[:, 3].clamp(0)


def _rotated_bounds(boxes: Value) -> Value:
    x, y = _turned(*_rectangle(boxes), boxes[:, 4:])
    return _around(x + boxes[:, :1], y + boxes[:, 1:2])


def _rotated_shared(first: Value, second: Value) -> Value:
    # About the first's centre and along the second's axes, position and angle cost no precision.
    ours, apart = _turned(*_rectangle(first), first[:, 4:] - second[:, 4:]), second - first
    centre, theirs = _turned(apart[:, :1], apart[:, 1:2], -second[:, 4:]), _rectangle(second)
    # A far larger rectangle is cut down to the first's reach, for the same reason.
    x, y = (
        (centre[i] + theirs[i]).clamp(ours[i].amin(1, True), ours[i].amax(1, True)) for i in (0, 1)
    )
    return _shared_area(ours, (x, y))


def _footprint(boxes: Value) -> Value:
    return boxes.take(constant([0, 1, 3, 4, 6]), 1)


def _cuboid_shared(first: Value, second: Value) -> Value:
    rise, a, b = second[:, 2] - first[:, 2], first[:, 5] / 2, second[:, 5] / 2
    height = (minimum(a, rise + b) - maximum(-a, rise - b)).clamp(0)
    return _rotated_shared(_footprint(first), _footprint(second)) * height


def _signed_area(x: Value, y: Value) -> Value:
    """Return half the cross product of the diagonals, for corners along the last axis."""
    first = (x[..., 2] - x[..., 0]) * (y[..., 3] - y[..., 1])
    return (first - (y[..., 2] - y[..., 0]) * (x[..., 3] - x[..., 1])) / 2


def _quadrilateral(rows: Value) -> _Corners:
    """Return the corners in order, with sides that cross untangled."""
    x, y = rows[:, 0::2], rows[:, 1::2]
    run, rise = (value.take(constant(_NEXT), 1) - value for value in (x, y))
    turns = run * rise.take(constant(_NEXT), 1) - rise * run.take(constant(_NEXT), 1)
    is_tangled = (turns > 0).float().sum(1).eq(2) & (turns < 0).float().sum(1).eq(2)
    # Tangled corners lie on their hull, which has the largest area of the three orders.
    orders = constant([[0, 1, 2, 3], [1, 0, 2, 3], [0, 2, 1, 3]])
    areas = op("Abs", _signed_area(x.take(orders, 1), y.take(orders, 1)))
    largest = op("ArgMax", areas, dtype=torch.int64, axis=1, keepdims=0)
    order = orders.take(where(is_tangled, largest, 0))
    is_backwards = _signed_area(x.take_along(order, 1), y.take_along(order, 1)) < 0
    order = where(is_backwards[:, None], order[:, ::-1], order)
    return x.take_along(order, 1), y.take_along(order, 1)


def _quadrilateral_shared(first: Value, second: Value) -> Value:
    origin = concat([first[:, :2]] * 4, 1)
    return _shared_area(_quadrilateral(first - origin), _quadrilateral(second - origin))


ROTATED = Shape(_rotated_size, _rotated_bounds, _rotated_shared)
CUBOID = Shape(
    lambda boxes: _rotated_size(_footprint(boxes)) * boxes[:, 5].clamp(0),
    lambda boxes: _rotated_bounds(_footprint(boxes)),
    _cuboid_shared,
)
QUADRILATERAL = Shape(
    lambda rows: _signed_area(*_quadrilateral(rows)),
    lambda rows: _around(rows[:, 0::2], rows[:, 1::2]),
    _quadrilateral_shared,
)
