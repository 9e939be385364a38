"""The IoU of batches of rotated boxes, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.boxes.batched import batched_overlaps

__all__ = ["npu_rotated_iou"]


def npu_rotated_iou(
    boxes: Tensor,
    query_boxes: Tensor,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    """Return the IoU (`mode` 0) or the share of the first box (1), as `[batch, boxes, queries]`.

    Both sets are `[batch, boxes, 5]` of (cx, cy, w, h, degrees), or with `trans` of (x1, y1, x2,
    y2, degrees). Without `is_cross` only matching rows meet, and the result is `[batch, boxes]`.
    The two thresholds, which are the vendor's allowances for rounding, are ignored.
    """
    check_choice("mode", mode, (0, 1))
    return batched_overlaps(boxes, query_boxes, trans, ("iou", "iof")[mode], not is_cross)
