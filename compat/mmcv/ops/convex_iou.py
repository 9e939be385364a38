"""Overlaps of the convex hulls of nine points with quadrilaterals."""

from torch import Tensor

from compat._ops.boxes import polygons as ops

__all__ = ["convex_giou", "convex_iou"]


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    return ops.convex_iou(pointsets, polygons)


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    return ops.convex_giou(pointsets, polygons)
