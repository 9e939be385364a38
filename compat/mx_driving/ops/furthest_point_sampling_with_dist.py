"""Furthest point sampling by a table of distances, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import furthest
from compat._shared.function import Function

__all__ = ["AdsFurthestPointSamplingWithDistFunction", "furthest_point_sample_with_dist"]


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """Choose as `furthest_point_sampling` does, by distances `[batch, points, points]`."""
    return furthest.furthest_point_sample_with_dist(points_dist, num_points)


class AdsFurthestPointSamplingWithDistFunction(Function):
    """The class form of `furthest_point_sample_with_dist`, which is called through `apply`."""

    apply = staticmethod(furthest_point_sample_with_dist)
