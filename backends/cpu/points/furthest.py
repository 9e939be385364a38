"""Furthest-point sampling in C++, from points or from a table of their distances."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends._shared.points.furthest import new_choices
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("furthest_point_sample")
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    return _furthest(xyz.transpose(1, 2), False, count)


@backend.kernel("furthest_point_sample_with_dist")
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    return _furthest(table, True, count)


@library_op("furthest_points", fake=new_choices)
def _furthest(clouds: Tensor, is_table: bool, count: int) -> Tensor:
    return native().furthest_points(widen(clouds).contiguous(), is_table, count)
