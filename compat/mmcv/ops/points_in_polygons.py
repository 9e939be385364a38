"""Which points lie in which quadrilaterals."""

from compat._ops.boxes.polygons import points_in_polygons

__all__ = ["points_in_polygons"]
