"""Overlaps of two sets of boxes: of every pair, or of matching rows if `aligned`.

Results have the first set's dtype. A box without area overlaps nothing. `names` are what the caller
calls the two sets.
"""

from typing import Any

from torch import Tensor

from compat._ops._checks.limits import check_values
from compat._ops._checks.tensors import check_same_device
from compat._ops.boxes.layouts import check_boxes, check_offset, draw_boxes, mirror_angles
from compat.dispatch import Draw, Form, Op, Samples

_Names = tuple[str, str]
_NAMES = ("bboxes1", "bboxes2")


def _samples(columns: int, table: tuple[Any, ...], aligned: tuple[Any, ...]) -> Samples:
    def pair(draw: Draw, rows: int, others: int) -> tuple[Tensor, Tensor]:
        return draw_boxes(draw, rows, columns), draw_boxes(draw, others, columns)

    return {
        "table": lambda draw: (*pair(draw, 5, 3), *table),
        "empty": lambda draw: (*pair(draw, 0, 3), *table),
        "aligned": lambda draw: (*pair(draw, 6, 6), *aligned),
    }


def _check(first: Tensor, second: Tensor, columns: int, aligned: bool, names: _Names) -> None:
    check_boxes(names[0], first, columns)
    check_boxes(names[1], second, columns, first.shape[0] if aligned else "boxes")
    check_same_device(**{names[0]: first, names[1]: second})
    if not aligned:
        check_values("the table of overlaps", first.shape[0], second.shape[0])


def _check_mode(mode: str) -> None:
    if mode not in ("iou", "iof"):
        raise ValueError(f"mode must be 'iou' or 'iof', not {mode!r}")


_FORM = Form(
    "first[rows Columns] second[others Columns] -> [rows others]",
    cut="rows others",
    pairs="rows others",
    positions="first second",
    picks=True,
)
_box_iou = Op[Tensor]("box_iou", _FORM)
_box_iou_rotated = Op[Tensor]("box_iou_rotated", _FORM)
_box_iou_3d = Op[Tensor]("box_iou_3d", _FORM)
_box_iou_quadri = Op[Tensor]("box_iou_quadri", _FORM)


def _fixed_sample(draw: Draw) -> tuple[Any, ...]:
    return draw_boxes(draw, 7, 4, grad=False), draw_boxes(draw, 4, 4, grad=False), "iou", False, 1


@_box_iou.define({**_samples(4, ("iou", False, 0), ("iof", True, 1)), "fixed": _fixed_sample})
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    """Of (x1, y1, x2, y2), with `offset` added to every width and height."""
    _check(first, second, 4, aligned, _NAMES)
    _check_mode(mode)
    check_offset(offset)
    return _box_iou.dispatch(first, second, mode, bool(aligned), int(offset))


@_box_iou_rotated.define(_samples(5, ("iou", False), ("iof", True, False)))
def box_iou_rotated(
    first: Tensor,
    second: Tensor,
    mode: str,
    aligned: bool,
    clockwise: bool = True,
    names: _Names = _NAMES,
) -> Tensor:
    """Of (cx, cy, w, h, radians). Kernels get clockwise angles."""
    _check(first, second, 5, aligned, names)
    _check_mode(mode)
    if not clockwise:
        first, second = mirror_angles(first), mirror_angles(second)
    return _box_iou_rotated.dispatch(first, second, mode, bool(aligned))


def rotated_intersections(first: Tensor, second: Tensor, names: _Names) -> Tensor:
    """The shared areas themselves, which is a third mode of the same kernels."""
    _check(first, second, 5, False, names)
    return _box_iou_rotated.dispatch(first, second, "intersection", False)


@_box_iou_3d.define(_samples(7, (False,), (True,)))
def box_iou_3d(first: Tensor, second: Tensor, aligned: bool, names: _Names = _NAMES) -> Tensor:
    """Of (x, y, z, dx, dy, dz, yaw), where z is the centre."""
    _check(first, second, 7, aligned, names)
    return _box_iou_3d.dispatch(first, second, bool(aligned))


@_box_iou_quadri.define(_samples(8, ("iou", False), ("iof", True)))
def box_iou_quadri(first: Tensor, second: Tensor, mode: str, aligned: bool) -> Tensor:
    """Of four corners (x, y) in either direction, convex or not."""
    _check(first, second, 8, aligned, _NAMES)
    _check_mode(mode)
    return _box_iou_quadri.dispatch(first, second, mode, bool(aligned))
