"""The overlaps of rotated boxes and of quadrilaterals, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes import iou_rotated

__all__ = ["box_iou_quadri", "box_iou_rotated"]


def box_iou_quadri(
    boxes_a: Tensor, boxes_b: Tensor, mode: str = "iou", aligned: bool = False
) -> Tensor:
    """Return the "iou" or "iof" of quadrilaterals `[boxes, 8]`, each of four corners (x, y).

    The result is `[len(boxes_a), len(boxes_b)]`, or `[boxes]` of matching rows if `aligned`.
    """
    return iou_rotated.box_iou_quadri(boxes_a, boxes_b, mode, aligned)


def box_iou_rotated(
    boxes_a: Tensor,
    boxes_b: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """Return the "iou" or "iof" of boxes `[boxes, 5]` of (cx, cy, w, h, radians).

    If `clockwise`, an angle turns from +x towards +y. The result is `[len(boxes_a), len(boxes_b)]`,
    or `[boxes]` of matching rows if `aligned`.
    """
    return iou_rotated.box_iou_rotated(
        boxes_a, boxes_b, mode, aligned, clockwise, ("boxes_a", "boxes_b")
    )
