"""The IoU of rotated boxes, with gradients, under mx_driving's names."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.boxes.iou_rotated import box_iou_rotated

__all__ = ["diff_iou_rotated_2d"]


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Return the IoU `[batch, boxes]` of matching boxes `[batch, boxes, 5]`.

    A box is (cx, cy, w, h, radians), and turns from +x towards +y.
    """
    check_shape("box1", box1, "batch", "boxes", 5)
    check_shape("box2", box2, *box1.shape)
    iou = box_iou_rotated(
        box1.flatten(0, 1), box2.flatten(0, 1), "iou", True, names=("box1", "box2")
    )
    return iou.reshape(box1.shape[:2])
