"""The path by which pickles of release 0.1.0 name four functions of `mmcv.ops`."""

from compat._ops.boxes.polygons import (
    convex_giou,
    convex_iou,
    min_area_polygons,
    points_in_polygons,
)

__all__ = ["convex_giou", "convex_iou", "min_area_polygons", "points_in_polygons"]
