"""Overlaps of quadrilaterals."""

from torch import Tensor

from compat._ops.boxes import iou_rotated

__all__ = ["box_iou_quadri"]


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False
) -> Tensor:
    """Of (x1, y1, ..., x4, y4): every pair, or matching rows. "iof" divides by the first's area."""
    return iou_rotated.box_iou_quadri(bboxes1, bboxes2, mode, aligned)
