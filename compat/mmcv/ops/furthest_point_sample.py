"""Furthest-point sampling, which chooses points that lie far apart."""

import torch

from compat._ops.points import furthest
from compat.mmcv.ops._function import Function, applied

__all__ = [
    "FurthestPointSampling",
    "FurthestPointSamplingWithDist",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
]


@applied
def furthest_point_sample(points_xyz: torch.Tensor, num_points: int) -> torch.Tensor:
    """Choose point 0, and then again and again the point that is furthest from all those chosen.

    Of equally far points, the lower index wins. After point 0, points that are not finite are
    passed over.

    Args:
        points_xyz: `[batch, points, 3]`.
        num_points: How many to choose from each sample. Indices repeat once no distinct point is
            left.

    Returns:
        The indices in the order of their choice, `[batch, num_points]` in int32.
    """
    return furthest.furthest_point_sample(points_xyz, num_points)


@applied
def furthest_point_sample_with_dist(points_dist: torch.Tensor, num_points: int) -> torch.Tensor:
    """Choose points as `furthest_point_sample` does, from a table of the distances between them.

    Args:
        points_dist: `[batch, points, points]`, where row `i` holds the distances from point `i`,
            squared or not. A point whose distance to itself is not finite is passed over.
        num_points: How many to choose from each sample.

    Returns:
        The indices in the order of their choice, `[batch, num_points]` in int32.
    """
    return furthest.furthest_point_sample_with_dist(points_dist, num_points)


class FurthestPointSampling(Function):
    """The autograd function whose `apply` is `furthest_point_sample`."""

    apply = staticmethod(furthest_point_sample)


class FurthestPointSamplingWithDist(Function):
    """The autograd function whose `apply` is `furthest_point_sample_with_dist`."""

    apply = staticmethod(furthest_point_sample_with_dist)
