"""The areas that batches of rotated boxes share, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes.batched import batched_overlaps

__all__ = ["npu_rotated_overlaps"]


def npu_rotated_overlaps(self: Tensor, query_boxes: Tensor, trans: bool = False) -> Tensor:
    """Return the areas `[batch, boxes, queries]` that boxes as in `npu_rotated_iou` share."""
    return batched_overlaps(self, query_boxes, trans, "area")
