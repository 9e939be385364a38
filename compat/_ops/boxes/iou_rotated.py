"""Overlaps of two sets of boxes: of every pair, or of matching rows if `aligned`.

Results have the first set's dtype. A box without area overlaps nothing. `names` are what the caller
calls the two sets.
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
    """Of (cx, cy, w, h, radians). Kernels get clockwise angles."""
    check_box_sets(first, second, 5, aligned, names)
    check_mode(mode)
    if not clockwise:
        first, second = mirror_angles(first), mirror_angles(second)
    return _box_iou_rotated.dispatch(first, second, mode, bool(aligned))


def rotated_intersections(first: Tensor, second: Tensor, names: SetNames) -> Tensor:
    """The shared areas themselves, which is a third mode of the same kernels."""
    check_box_sets(first, second, 5, False, names)
    return _box_iou_rotated.dispatch(first, second, "intersection", False)


@_box_iou_3d.define(overlap_samples(7, (False,), (True,)))
def box_iou_3d(
    first: Tensor, second: Tensor, aligned: bool, names: SetNames = DEFAULT_SET_NAMES
) -> Tensor:
    """Of (x, y, z, dx, dy, dz, yaw), where z is the centre."""
    check_box_sets(first, second, 7, aligned, names)
    return _box_iou_3d.dispatch(first, second, bool(aligned))


@_box_iou_quadri.define(overlap_samples(8, ("iou", False), ("iof", True)))
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    """Of four corners (x, y) in either direction, convex or not."""
    check_box_sets(first, second, 8, aligned, DEFAULT_SET_NAMES)
    check_mode(mode)
    return _box_iou_quadri.dispatch(first, second, mode, bool(aligned))
