"""The overlaps of rotated boxes."""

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
    """Return the intersection over union (IoU) of two sets of rotated boxes.

    A box without area overlaps nothing, and one that is not finite gives NaN. Both sets get
    gradients.

    Args:
        bboxes1: `[n, 5]`, each `(cx, cy, w, h, angle)`, with the angle in radians. At an angle of
            0, the side `w` lies along x.
        bboxes2: `[m, 5]`, in the same layout.
        mode: `"iou"` divides the shared area by the union, and `"iof"` by the area of the box from
            `bboxes1`.
        aligned: Whether to compare only rows of the same index, which needs `n == m`.
        clockwise: Whether a positive angle turns a box from +x towards +y, which looks clockwise in
            an image, where y points down. Otherwise it turns towards -y.

    Returns:
        `[n, m]`, or `[n]` if `aligned`, in the dtype of `bboxes1`.
    """
    return iou_rotated.box_iou_rotated(bboxes1, bboxes2, mode, aligned, clockwise)
