"""Overlaps of two sets of rotated boxes, 3D boxes or quadrilaterals.

A result is `[len(first), len(second)]`, or if `aligned` one value for each pair of matching rows.
It has the first set's dtype. The `mode` "iou" divides what two boxes share by their union, and
"iof" by the first box. A box without area overlaps nothing, and one that is not finite gives NaN.
`names` are what errors call the two sets.
"""

from torch import Tensor

from compat._ops.boxes._overlaps import (
    DEFAULT_SET_NAMES,
    OVERLAP_FORM,
    SetNames,
    check_box_sets,
    check_mode,
    overlap_samples,
)
from compat._ops.boxes.layouts import mirror_angles
from compat.dispatch import Op

_box_iou_rotated = Op[Tensor]("box_iou_rotated", OVERLAP_FORM)
_box_iou_3d = Op[Tensor]("box_iou_3d", OVERLAP_FORM)
_box_iou_quadri = Op[Tensor]("box_iou_quadri", OVERLAP_FORM)


@_box_iou_rotated.define(overlap_samples(5, ("iou", False), ("iof", True, False)))
def box_iou_rotated(
    first: Tensor,
    second: Tensor,
    mode: str,
    aligned: bool,
    clockwise: bool = True,
    names: SetNames = DEFAULT_SET_NAMES,
) -> Tensor:
    """Return the overlaps of rotated boxes (cx, cy, w, h, radians), given as `[boxes, 5]`.

    If `clockwise`, an angle turns from +x towards +y. Kernels always get such angles.
    """
    check_box_sets(first, second, 5, aligned, names)
    check_mode(mode)
    if not clockwise:
        first, second = mirror_angles(first), mirror_angles(second)
    return _box_iou_rotated.dispatch(first, second, mode, bool(aligned))


def rotated_intersections(first: Tensor, second: Tensor, names: SetNames) -> Tensor:
    """Return the area that every pair of clockwise rotated boxes shares.

    This is a third mode of `box_iou_rotated`'s kernels.
    """
    check_box_sets(first, second, 5, False, names)
    return _box_iou_rotated.dispatch(first, second, "intersection", False)


@_box_iou_3d.define(overlap_samples(7, (False,), (True,)))
def box_iou_3d(
    first: Tensor, second: Tensor, aligned: bool, names: SetNames = DEFAULT_SET_NAMES
) -> Tensor:
    """Return the IoU of the volumes of boxes (x, y, z, dx, dy, dz, yaw), given as `[boxes, 7]`.

    (x, y, z) is the centre, and the yaw is in radians from +x towards +y.
    """
    check_box_sets(first, second, 7, aligned, names)
    return _box_iou_3d.dispatch(first, second, bool(aligned))


@_box_iou_quadri.define(overlap_samples(8, ("iou", False), ("iof", True)))
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    """Return the overlaps of quadrilaterals, given as `[boxes, 8]`.

    Each is four corners (x, y) in either direction, and may be concave.
    """
    check_box_sets(first, second, 8, aligned, DEFAULT_SET_NAMES)
    check_mode(mode)
    return _box_iou_quadri.dispatch(first, second, mode, bool(aligned))
