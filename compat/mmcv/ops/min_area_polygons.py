"""The smallest rectangle around nine points."""

from compat._ops.polygons import min_area_polygons

__all__ = ["min_area_polygons"]
