"""Overlaps of rotated boxes."""

from torch import Tensor

from compat._ops.boxes import iou_rotated

__all__ = ["box_iou_rotated"]


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """Of (cx, cy, w, h, radians). A `clockwise` angle turns the w axis from +x towards +y."""
    return iou_rotated.box_iou_rotated(bboxes1, bboxes2, mode, aligned, clockwise)
