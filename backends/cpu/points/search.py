"""Ball query and nearest neighbours in C++."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search import new_indices, new_neighbours, square_of
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    return _ball_query(*widen_both(xyz, centres), None, None, min_radius, max_radius, count)


@backend.kernel("stacked_ball_query")
def stacked_ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    counts = _host_longs(point_counts, centre_counts)
    return _ball_query(*widen_both(xyz, centres), *counts, min_radius, max_radius, count)


@backend.kernel("stacked_radius")
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    counts = _host_longs(point_counts, centre_counts)
    return _within_radius(*widen_both(xyz, centres), *counts, radius, count)


@backend.kernel("stacked_knn")
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    return _stacked_nearest(*widen_both(xyz, centres), *_host_longs(point_counts, centre_counts), k)


@backend.kernel("knn")
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _nearest(*widen_both(xyz, centres), k).transpose(1, 2).contiguous()


@backend.kernel("three_nn")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return three_nearest(_nearest, target, source)


@backend.kernel("chamfer_distance")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


def _host_longs(point_counts: Tensor, centre_counts: Tensor) -> tuple[Tensor, Tensor]:
    return point_counts.to("cpu", torch.int64), centre_counts.to("cpu", torch.int64)


@library_op("ball_query", fake=new_indices)
def _ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor | None,
    centre_counts: Tensor | None,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    clouds = dense(xyz, centres, point_counts, centre_counts)
    squares = square_of(min_radius, xyz.dtype), square_of(max_radius, xyz.dtype)
    return native().ball_query(*clouds, *squares, count, False)[0]


@library_op("points_within_radius", fake=new_indices)
def _within_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    clouds = dense(xyz, centres, point_counts, centre_counts)
    return native().ball_query(*clouds, 0.0, radius * radius, count, True)[0]


@library_op("nearest_points", fake=new_indices)
def _nearest(xyz: Tensor, centres: Tensor, count: int) -> Tensor:
    return native().nearest_points(*dense(xyz, centres), None, None, count)[0]


@library_op("stacked_nearest_points", fake=new_neighbours)
def _stacked_nearest(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    rows, squares, _ = native().nearest_points(*dense(xyz, centres, point_counts, centre_counts), k)
    return rows, squares
