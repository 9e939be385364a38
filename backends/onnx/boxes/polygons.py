"""Points in quadrilaterals, and the smallest rectangles around sets of points."""

import itertools
import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Value,
    concat,
    constant,
    fixed,
    given,
    maximum,
    op,
    run,
    stack,
    where,
)


@backend.kernel("points_in_polygons")
def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    x, y = (given(polygons)[:, axis::2] - given(points)[:, axis, None, None] for axis in (0, 1))
    next_x, next_y = (each.take(constant([1, 2, 3, 0]), 2) for each in (x, y))
    sides, rises = x * next_y - y * next_x, next_y > 0
    # A ray from an inner point towards +x crosses an odd number of sides.
    crossed = op("Xor", y > 0, rises) & ~op("Xor", sides > 0, rises)
    on_a_side = sides.eq(0) & (x * next_x + y * next_y <= 0)
    is_odd = (crossed.float().sum(2).long() % 2).eq(1)
    flags = is_odd & (sides.is_finite() & ~on_a_side).all(2)
    return run(flags.float(), (points.shape[0], polygons.shape[0]))


@backend.kernel("min_area_polygons")
def min_area_polygons(pointsets: Tensor) -> Tensor:
    sets = given(pointsets)
    x, y = (sets[:, axis::2] - sets[:, axis, None] for axis in (0, 1))
    # The sides of the hull are among the lines through two points, so no hull is built.
    pairs = list(itertools.combinations(range(fixed(pointsets.shape[1]) // 2), 2))
    starts, ends = (constant(each) for each in zip(*pairs, strict=True))
    cos, sin = _direction(*(each.take(ends, 1) - each.take(starts, 1) for each in (x, y)))
    along = cos[..., None] * x[:, None] + sin[..., None] * y[:, None]
    across = cos[..., None] * y[:, None] - sin[..., None] * x[:, None]
    bounds = along.amin(2), along.amax(2), across.amin(2), across.amax(2)
    best = op(
        "ArgMin", (bounds[1] - bounds[0]) * (bounds[3] - bounds[2]), dtype=torch.int64, axis=1
    )
    cos, sin, x1, x2, y1, y2 = (each.take_along(best, 1) for each in (cos, sin, *bounds))
    x, y = concat([x2, x1, x1, x2], 1), concat([y1, y1, y2, y2], 1)
    corners = stack([x * cos - y * sin, x * sin + y * cos], 2) + sets[:, None, :2]
    corners = where(sets.is_finite().all(1)[:, None], corners.reshape(sets.size(0), 8), math.nan)
    return run(corners, (pointsets.shape[0], 8), pointsets.dtype)


def _direction(x: Value, y: Value) -> tuple[Value, Value]:
    """Return a line's cosine and sine, after quarter turns that bring it into [0, 90) degrees."""
    is_backwards = (y < 0) | (y.eq(0) & (x < 0))
    x, y = where(is_backwards, -x, x), where(is_backwards, -y, y)
    x, y = where(x > 0, x, y), where(x > 0, y, -x)
    x = where(x.eq(0), 1.0, x)
    x, y = x / maximum(x, y), y / maximum(x, y)  # Squares of tiny sides would vanish.
    length = op("Sqrt", x * x + y * y)
    return x / length, y / length
