"""Overlaps of upright, rotated and 3D boxes, of quadrilaterals, and of convex hulls."""

from torch import Tensor

from compat.backends._shared.boxes import shapes
from compat.backends.reference import backend
from compat.backends.reference.boxes._overlaps import overlaps


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return overlaps(shapes.ROTATED, first, second, mode, aligned)


@backend.kernel("box_iou_3d")
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    return overlaps(shapes.CUBOID, first, second, "iou", aligned)


@backend.kernel("box_iou_quadri")
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    return overlaps(shapes.QUADRILATERAL, first, second, mode, aligned)
