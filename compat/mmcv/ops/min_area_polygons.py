"""The smallest rectangle around each set of nine points."""

import torch

from compat._ops.boxes import polygons as ops

__all__ = ["min_area_polygons"]


def min_area_polygons(pointsets: torch.Tensor) -> torch.Tensor:
    """Return the corners of the rotated rectangle of least area around each set of nine points.

    Args:
        pointsets: `[sets, 18]`, each `(x1, y1, ..., x9, y9)` in any order. A set that is not finite
            gives NaN.

    Returns:
        `[sets, 8]`, four corners `(x, y)` for each set. Those of an upright rectangle are
        `(right, top)`, `(left, top)`, `(left, bottom)` and `(right, bottom)`, where top is the
        smaller y. Any other is such a rectangle, turned by less than 90 degrees from +x towards +y.
    """
    return ops.min_area_polygons(pointsets)
