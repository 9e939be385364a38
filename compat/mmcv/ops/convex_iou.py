"""The overlaps of quadrilaterals with the convex hulls of sets of nine points."""

import torch

from compat._ops.boxes import polygons as ops

__all__ = ["convex_giou", "convex_iou"]


def convex_iou(pointsets: torch.Tensor, polygons: torch.Tensor) -> torch.Tensor:
    """Return the IoU of each point set's convex hull with each quadrilateral.

    A row that is not finite gives NaN. Both inputs get gradients.

    Args:
        pointsets: `[sets, 18]`, each nine points `(x1, y1, ..., x9, y9)` in any order.
        polygons: `[polygons, 8]`, each four corners `(x1, y1, ..., x4, y4)` that follow the
            outline, in either direction.

    Returns:
        The intersections over union, `[sets, polygons]`, in the dtype of `pointsets`.
    """
    return ops.convex_iou(pointsets, polygons)


def convex_giou(
    pointsets: torch.Tensor, polygons: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the generalised IoU of each point set's hull with its quadrilateral, and its gradient.

    The generalised IoU is the intersection over union, less the share of the hull around both
    shapes that neither covers. It lies between -1 and 1, and autograd can differentiate it too.

    Args:
        pointsets: `[sets, 18]`, as for `convex_iou`.
        polygons: `[sets, 8]`, one for each set, as for `convex_iou`.

    Returns:
        The generalised IoUs, `[sets]`, and the gradient of each with respect to its own points,
        `[sets, 18]`. The second is computed even under `torch.no_grad()`, and is a constant to
        autograd.
    """
    return ops.convex_giou(pointsets, polygons)
