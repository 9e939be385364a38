"""Finds which 3D boxes hold which points.

`points` is `[batch, points, 3]`, and `boxes` is `[batch, boxes, 7]`. A box is (x, y, z, dx, dy, dz,
yaw), where (x, y, z) is the middle of its bottom, and the yaw is in radians from +x towards +y.
Side faces are outside, and top and bottom are inside. No gradient flows.
"""

from functools import partial

from torch import Tensor

from compat._ops._checks.limits import check_pairs, check_values
from compat._ops._checks.tensors import check_floats, check_same_device
from compat._ops.points._clouds import draw_scene
from compat.dispatch import Form, Op, Samples

_SAMPLES: Samples = {
    "finite": partial(draw_scene, 1, 40, 3, wild=False),
    "scene": partial(draw_scene, 2, 70, 5),
    "no_points": partial(draw_scene, 2, 0, 3),
    "no_boxes": partial(draw_scene, 1, 4, 0),
}
_all = Op[Tensor](
    "points_in_boxes_all",
    Form(
        "points[batch points Axes] boxes[batch boxes Columns] -> [batch points boxes]",
        cut="points batch",
        pairs="batch points boxes",
        positions="points boxes",
        picks=True,
    ),
)
_part = Op[Tensor](
    "points_in_boxes_part",
    Form(
        "points[batch points Axes] boxes[batch boxes Columns] -> [batch points]",
        cut="points batch",
        pairs="batch points boxes",
        positions="points boxes",
        picks=True,
    ),
)


@_all.define(_SAMPLES)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """Return int32 flags `[batch, points, boxes]` of the boxes that hold each point."""
    _check(points, boxes)
    check_values("the table of flags", *points.shape[:2], boxes.shape[1])
    return _all.dispatch(points.detach(), boxes.detach())


@_part.define(_SAMPLES)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """Return the first box that holds each point, or -1, as int32 `[batch, points]`."""
    _check(points, boxes)
    return _part.dispatch(points.detach(), boxes.detach())


def _check(points: Tensor, boxes: Tensor) -> None:
    check_floats("points", points, "batch", "points", 3)
    check_floats("boxes", boxes, points.shape[0], "boxes", 7)
    check_same_device(points=points, boxes=boxes)
    check_pairs("the search", *points.shape[:2], boxes.shape[1])
