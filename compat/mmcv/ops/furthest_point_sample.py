"""Points that lie far apart, starting from point 0."""

from compat._ops.points.furthest import furthest_point_sample, furthest_point_sample_with_dist
from compat.mmcv.ops._function import Function

__all__ = [
    "FurthestPointSampling",
    "FurthestPointSamplingWithDist",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
]


class FurthestPointSampling(Function):
    apply = staticmethod(furthest_point_sample)


class FurthestPointSamplingWithDist(Function):
    apply = staticmethod(furthest_point_sample_with_dist)
