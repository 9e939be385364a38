"""The test of which points lie in which quadrilaterals."""

import torch

from compat._ops.boxes import polygons as ops

__all__ = ["points_in_polygons"]


def points_in_polygons(points: torch.Tensor, polygons: torch.Tensor) -> torch.Tensor:
    """Return a flag for each point and quadrilateral that says whether the point lies inside.

    A point on a side is outside. No gradient flows.

    Args:
        points: `[points, 2]`, each `(x, y)`.
        polygons: `[polygons, 8]`, each four corners `(x1, y1, ..., x4, y4)` that follow the
            outline, in either direction.

    Returns:
        `[points, polygons]` in float32, with 1 for inside and 0 for outside.
    """
    return ops.points_in_polygons(points, polygons)
