"""Furthest-point sampling. Indices are int32, and of equally far points the lower index wins."""

from functools import partial
from typing import Any

from torch import Tensor

from compat._ops._checks.limits import MAX_FURTHEST_POINTS, check_pairs
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_floats
from compat._ops.points._close_calls import is_close_furthest_call
from compat._ops.points._clouds import check_clouds, draw_clouds
from compat.dispatch import Draw, Form, Op


def _furthest_sample(points: int, count: int, draw: Draw) -> tuple[Any, ...]:
    return draw_clouds(points, 0, draw)[0], count


def _table_sample(points: int, count: int, draw: Draw) -> tuple[Any, ...]:
    cloud = draw.raw_normal(2, points, 4)
    return draw.floats((cloud[:, None] - cloud[:, :, None]).square().sum(3), grad=False), count


_furthest = Op[Tensor](
    "furthest_point_sample",
    Form(
        "xyz[batch points Axes] -> [batch Count]",
        cut="batch",
        pairs="batch points Count",
        positions="xyz",
        close_call=is_close_furthest_call,
    ),
)
_furthest_by_table = Op[Tensor](
    "furthest_point_sample_with_dist",
    Form("table[batch points points] -> [batch Count]", cut="batch", picks=True),
)


@_furthest.define(
    {"some": partial(_furthest_sample, 45, 9), "empty": partial(_furthest_sample, 3, 0)}
)
def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """Choose points of clouds `[batch, points, 3]`, and return them as `[batch, num_points]`.

    Point 0 is first, and then always the finite point that is furthest from those chosen.
    """
    check_clouds(3, points_xyz=points_xyz)
    count = _checked_sample_count("points_xyz", points_xyz, num_points)
    return _furthest.dispatch(points_xyz.detach(), count)


@_furthest_by_table.define(
    {"some": partial(_table_sample, 21, 7), "empty": partial(_table_sample, 3, 0)}
)
def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """Choose as `furthest_point_sample` does, by distances `[batch, points, points]`."""
    check_floats("points_dist", points_dist, "batch", "points", "points")
    check_floats("points_dist", points_dist, "batch", "points", points_dist.shape[1])
    count = _checked_sample_count("points_dist", points_dist, num_points)
    return _furthest_by_table.dispatch(points_dist.detach(), count)


def _checked_sample_count(name: str, points: Tensor, num_points: int) -> int:
    count = whole_number("num_points", num_points, 0, MAX_FURTHEST_POINTS)
    check_pairs("the search", *points.shape[:2], count)
    if count and len(points) and not points.shape[1]:
        raise ValueError(f"num_points is {count}, but {name} has no points")
    return count
