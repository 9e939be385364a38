"""Overlaps of two sets of upright boxes: of every pair, or of matching rows if `aligned`."""

from typing import Any

from torch import Tensor

from compat._ops.boxes._overlaps import (
    DEFAULT_SET_NAMES,
    OVERLAP_FORM,
    check_box_sets,
    check_mode,
    overlap_samples,
)
from compat._ops.boxes.layouts import check_offset, draw_boxes
from compat.dispatch import Draw, Op

_box_iou = Op[Tensor]("box_iou", OVERLAP_FORM)


def _fixed_sample(draw: Draw) -> tuple[Any, ...]:
    return draw_boxes(draw, 7, 4, grad=False), draw_boxes(draw, 4, 4, grad=False), "iou", False, 1


@_box_iou.define(
    {**overlap_samples(4, ("iou", False, 0), ("iof", True, 1)), "fixed": _fixed_sample}
)
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    """Return the overlaps of two sets of upright boxes.

    Args:
        first: (x1, y1, x2, y2), as `[rows, 4]`.
        second: The same, as `[others, 4]`. Its floating dtype may be another.
        mode: "iou" divides the shared area by the union, and "iof" by the first box's area.
        aligned: Whether to compare only matching rows, of sets that have equal lengths.
        offset: 0 or 1, which is added to every width and height.

    Returns:
        `[rows, others]`, or `[rows]` if `aligned`, in `first`'s dtype.
    """
    check_box_sets(first, second, 4, aligned, DEFAULT_SET_NAMES)
    check_mode(mode)
    check_offset(offset)
    return _box_iou.dispatch(first, second, mode, bool(aligned), int(offset))
