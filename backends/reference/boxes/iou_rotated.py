"""Overlaps of rotated boxes, of 3D boxes and of quadrilaterals.

`compat._ops.boxes.iou_rotated` states each op's contract.
"""

from torch import Tensor

from compat.backends._shared.boxes import shapes
from compat.backends.reference import backend
from compat.backends.reference.boxes._overlaps import overlaps


@backend.kernel("box_iou_rotated")
def box_iou_rotated(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    """Return the overlaps of rotated boxes whose angles turn from +x towards +y.

    Besides "iou" and "iof", `mode` may be "intersection", which asks for the shared areas.
    """
    return overlaps(shapes.ROTATED, first, second, mode, aligned)


@backend.kernel("box_iou_3d")
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool) -> Tensor:
    """Return the IoU of the volumes of 3D boxes."""
    return overlaps(shapes.CUBOID, first, second, "iou", aligned)


@backend.kernel("box_iou_quadri")
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    """Return the overlaps of quadrilaterals."""
    return overlaps(shapes.QUADRILATERAL, first, second, mode, aligned)
