"""The ops on quadrilaterals, and on the convex hulls of sets of nine points.

`pointsets` is `[sets, 18]` and `polygons` is `[polygons, 8]`: each row lists (x, y) after (x, y).
Results have the first argument's dtype, except for flags.
"""

from functools import partial

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops.boxes.layouts import check_boxes, draw_boxes
from compat.dispatch import Draw, Form, Op

_convex_iou = Op[Tensor](
    "convex_iou",
    Form(
        "pointsets[rows Points] polygons[others Corners] -> [rows others]",
        cut="rows others",
        pairs="rows others",
        positions="pointsets polygons",
    ),
)
_convex_giou = Op[tuple[Tensor, Tensor]](
    "convex_giou",
    Form(
        "pointsets[rows Points] polygons[rows Corners] -> [rows] [rows Points]",
        cut="rows",
        positions="pointsets polygons",
    ),
)
_min_area_polygons = Op[Tensor](
    "min_area_polygons",
    Form("pointsets[rows Points] -> [rows Corners]", cut="rows", positions="pointsets"),
)
_points_in_polygons = Op[Tensor](
    "points_in_polygons",
    Form(
        "points[points Axes] polygons[polygons Corners] -> [points polygons]",
        cut="points polygons",
        pairs="points polygons",
        positions="points polygons",
    ),
)


@_convex_iou.define(
    {
        "table": lambda draw: (draw_boxes(draw, 4, 18), draw_boxes(draw, 3, 8)),
        "empty": lambda draw: (draw_boxes(draw, 0, 18), draw_boxes(draw, 3, 8)),
    }
)
def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Return the IoU of each set's convex hull with each quadrilateral: `[sets, polygons]`."""
    check_boxes("pointsets", pointsets, 18, "sets")
    check_boxes("polygons", polygons, 8, "polygons")
    check_same_device(pointsets=pointsets, polygons=polygons)
    check_values("the table of overlaps", pointsets.shape[0], polygons.shape[0])
    return _convex_iou.dispatch(pointsets, polygons)


@_convex_giou.define(
    {
        "rows": lambda draw: (draw_boxes(draw, 4, 18), draw_boxes(draw, 4, 8)),
        "empty": lambda draw: (draw_boxes(draw, 0, 18), draw_boxes(draw, 0, 8)),
    }
)
def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Return the generalised IoU of each set's hull with the quadrilateral in the same row.

    That is `[sets]`. Its gradient for `pointsets` comes second, as a constant `[sets, 18]`.
    """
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
    """Return the four corners of the smallest rectangle around each set, as `[sets, 8]`."""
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
    """Return float32 flags `[points, polygons]` of the quadrilaterals that hold each point.

    `points` is `[points, 2]`. A point on a side is outside.
    """
    check_boxes("points", points, 2, "points")
    check_boxes("polygons", polygons, 8, "polygons")
    check_same_device(points=points, polygons=polygons)
    check_values("the table of flags", points.shape[0], polygons.shape[0])
    return _points_in_polygons.dispatch(points, polygons)


def rotated_corners(box: Tensor) -> Tensor:
    """Return the corners `[batch, boxes, 4, 2]` of rotated boxes `[batch, boxes, 5]`.

    They are at least float32, since 16 bits would bend the box.
    """
    check_floats("box", box, "batch", "boxes", 5)
    x, y, width, height, angle = widen(box).split(1, 2)
    along = torch.cat([width, -width, -width, width], 2) / 2
    across = torch.cat([height, height, -height, -height], 2) / 2
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x + (along * cos - across * sin), y + (along * sin + across * cos)], 3)


def _rectangles(count: int, draw: Draw) -> tuple[Tensor, ...]:
    sizes = torch.tensor([0, 0, 6, 6, 0], device="cpu")
    return tuple(
        draw.floats(rotated_corners(draw.raw_normal(2, count, 5) + sizes)) for _ in range(2)
    )


_convex_intersection = Op[tuple[Tensor, Tensor]](
    "convex_intersection", Form("corners1[...] corners2[...]", positions="corners1 corners2")
)


@_convex_intersection.define({"rows": partial(_rectangles, 3), "empty": partial(_rectangles, 0)})
def convex_intersection(corners1: Tensor, corners2: Tensor) -> tuple[Tensor, Tensor]:
    """Return the area that matching convex quadrilaterals share, and its outline.

    Both inputs are `[batch, boxes, 4, 2]`. The area is `[batch, boxes]`. The outline is
    `[batch, boxes, 9, 2]`: its corners from +x towards +y, the first one again, and then zeros.
    """
    check_floats("corners1", corners1, "batch", "boxes", 4, 2)
    check_floats("corners2", corners2, *corners1.shape)
    check_same_device(corners1=corners1, corners2=corners2)
    return _convex_intersection.dispatch(corners1, corners2)
