"""Overlaps of upright boxes."""

from torch import Tensor

from compat._ops.boxes.iou import box_iou

__all__ = ["bbox_overlaps"]


def _reshape_if_empty(boxes: Tensor) -> Tensor:
    """No boxes may come in any width, such as `torch.tensor([])`."""
    empty = isinstance(boxes, Tensor) and boxes.shape[:1] == (0,)
    return boxes.reshape(0, 4) if empty else boxes


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Tensor:
    """Of (x1, y1, x2, y2): every pair, or matching rows. "iof" divides by the first's area."""
    return box_iou(_reshape_if_empty(bboxes1), _reshape_if_empty(bboxes2), mode, aligned, offset)
