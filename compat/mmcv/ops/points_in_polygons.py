"""Which points lie in which quadrilaterals."""

from torch import Tensor

from compat._ops.boxes import polygons as ops

__all__ = ["points_in_polygons"]


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    return ops.points_in_polygons(points, polygons)
