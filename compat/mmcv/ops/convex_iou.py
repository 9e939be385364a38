"""Overlaps of the convex hulls of nine points with quadrilaterals."""

from compat._ops.boxes.polygons import convex_giou, convex_iou

__all__ = ["convex_giou", "convex_iou"]
