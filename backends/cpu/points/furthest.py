"""Furthest-point sampling in C++, from points or from a table of their distances."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.points.furthest import new_choices, new_rows
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("furthest_point_sample")
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    return _from_points(widen(xyz), count)


@backend.kernel("stacked_furthest_point_sample")
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    return _from_stack(widen(xyz), point_counts, pick_counts, int(pick_counts.sum()))


@backend.kernel("furthest_point_sample_with_dist")
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    return _from_table(widen(table), count)


@library_op("furthest_points", fake=new_choices)
def _from_points(clouds: Tensor, count: int) -> Tensor:
    return native().furthest_points(clouds.contiguous(), None, None, count)[0]


@library_op("stacked_furthest_points", fake=new_rows)
def _from_stack(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor, total: int) -> Tensor:
    return native().furthest_points(*dense(xyz, point_counts, pick_counts), total)[0]


@library_op("furthest_points_of_table", fake=new_choices)
def _from_table(clouds: Tensor, count: int) -> Tensor:
    return native().furthest_points_of_table(clouds.contiguous(), count)
