"""The smallest rectangle around nine points."""

from compat._ops.boxes.polygons import min_area_polygons

__all__ = ["min_area_polygons"]
