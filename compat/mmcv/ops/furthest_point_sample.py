"""Points that lie far apart, starting from point 0."""

from torch import Tensor

from compat._ops.points import furthest
from compat.mmcv.ops._function import Function

__all__ = [
    "FurthestPointSampling",
    "FurthestPointSamplingWithDist",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
]


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    return furthest.furthest_point_sample(points_xyz, num_points)


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    return furthest.furthest_point_sample_with_dist(points_dist, num_points)


class FurthestPointSampling(Function):
    apply = staticmethod(furthest_point_sample)


class FurthestPointSamplingWithDist(Function):
    apply = staticmethod(furthest_point_sample_with_dist)
