"""Quadrilaterals against points, and against the convex hulls of sets of nine points."""

from torch import Tensor

from compat._ops.box_layouts import check_boxes, draw_boxes
from compat._ops.checks import check_same_device
from compat.dispatch import Op

_convex_iou = Op[Tensor]("convex_iou")
_convex_giou = Op[tuple[Tensor, Tensor]]("convex_giou")
_min_area_polygons = Op[Tensor]("min_area_polygons")
_points_in_polygons = Op[Tensor]("points_in_polygons")


@_convex_iou.define(
    {
        "table": lambda draw: (draw_boxes(draw, 4, 18), draw_boxes(draw, 3, 8)),
        "empty": lambda draw: (draw_boxes(draw, 0, 18), draw_boxes(draw, 3, 8)),
    }
)
def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    check_boxes("pointsets", pointsets, 18, "sets")
    check_boxes("polygons", polygons, 8, "polygons")
    check_same_device(pointsets=pointsets, polygons=polygons)
    return _convex_iou.dispatch(pointsets, polygons)


@_convex_giou.define(
    {
        "rows": lambda draw: (draw_boxes(draw, 4, 18), draw_boxes(draw, 4, 8)),
        "empty": lambda draw: (draw_boxes(draw, 0, 18), draw_boxes(draw, 0, 8)),
    }
)
def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """The generalised IoU of matching rows, and its gradient for `pointsets` as a constant."""
    check_boxes("pointsets", pointsets, 18, "sets")
    check_boxes("polygons", polygons, 8, pointsets.shape[0])
    check_same_device(pointsets=pointsets, polygons=polygons)
    return _convex_giou.dispatch(pointsets, polygons)


@_min_area_polygons.define(
    {
        "sets": lambda draw: (draw_boxes(draw, 4, 18),),
        "empty": lambda draw: (draw_boxes(draw, 0, 18),),
    }
)
def min_area_polygons(pointsets: Tensor) -> Tensor:
    """The four corners of the smallest rectangle around each set."""
    check_boxes("pointsets", pointsets, 18, "sets")
    return _min_area_polygons.dispatch(pointsets)


@_points_in_polygons.define(
    {
        "table": lambda draw: (
            draw.floats(2 * draw.raw_normal(9, 2), grad=False),
            draw_boxes(draw, 3, 8, grad=False),
        ),
        "empty": lambda draw: (
            draw.floats(draw.raw_normal(2, 2), grad=False),
            draw_boxes(draw, 0, 8, grad=False),
        ),
    }
)
def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """Float32 flags, `[points, polygons]`. A point on a side is outside."""
    check_boxes("points", points, 2, "points")
    check_boxes("polygons", polygons, 8, "polygons")
    check_same_device(points=points, polygons=polygons)
    return _points_in_polygons.dispatch(points, polygons)
