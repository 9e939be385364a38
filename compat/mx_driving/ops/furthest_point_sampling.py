"""Furthest point sampling, under mx_driving's names."""

from torch import Tensor

from compat._ops.points.furthest import furthest_point_sample

__all__ = ["furthest_point_sampling", "npu_furthest_point_sampling"]


def furthest_point_sampling(point_xyz: Tensor, num_points: int) -> Tensor:
    """Choose points of clouds `[batch, points, 3]`, and return them as int32 `[batch, num_points]`.

    Point 0 is first, and then always the one that is furthest from those chosen.
    """
    return furthest_point_sample(point_xyz, num_points)


npu_furthest_point_sampling = furthest_point_sampling
"""The older name of `furthest_point_sampling`."""
