"""Ball query and nearest neighbours in C++."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.results import nearest_both_ways, three_nearest
from compat.backends._shared.points.search import new_indices
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.points._layout import cloud_and_queries


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    return _ball_query(xyz, centres, min_radius, max_radius, count)


@backend.kernel("knn")
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    return _nearest(xyz, centres, k).transpose(1, 2).contiguous()


@backend.kernel("three_nn")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    return three_nearest(_nearest, target, source)


@backend.kernel("chamfer_distance")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return nearest_both_ways(_nearest, xyz1, xyz2)


@library_op("ball_query", fake=new_indices)
def _ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    return native().ball_query(*cloud_and_queries(xyz, centres), min_radius, max_radius, count)


@library_op("nearest_points", fake=new_indices)
def _nearest(xyz: Tensor, centres: Tensor, count: int) -> Tensor:
    return native().nearest_points(*cloud_and_queries(xyz, centres), count)
