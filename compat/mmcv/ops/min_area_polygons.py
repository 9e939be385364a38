"""The smallest rectangle around nine points."""

from torch import Tensor

from compat._ops.boxes import polygons as ops

__all__ = ["min_area_polygons"]


def min_area_polygons(pointsets: Tensor) -> Tensor:
    return ops.min_area_polygons(pointsets)
