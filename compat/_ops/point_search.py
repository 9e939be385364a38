"""The path by which pickles of release 0.1.0 name the furthest-point samplers of `mmcv.ops`."""

from compat._ops.points.furthest import furthest_point_sample, furthest_point_sample_with_dist

__all__ = ["furthest_point_sample", "furthest_point_sample_with_dist"]
