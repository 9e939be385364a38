"""The overlaps of upright boxes."""

from torch import Tensor

from compat._ops.boxes.iou import box_iou

__all__ = ["bbox_overlaps"]


def _reshape_if_empty(boxes: Tensor) -> Tensor:
    """Return a set of no boxes as `[0, 4]`, whatever its shape, and anything else unchanged."""
    empty = isinstance(boxes, Tensor) and boxes.shape[:1] == (0,)
    return boxes.reshape(0, 4) if empty else boxes


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Tensor:
    """Return the intersection over union (IoU) of two sets of upright boxes.

    A box without area overlaps nothing. Both sets get gradients.

    Args:
        bboxes1: `[n, 4]`, each `(x1, y1, x2, y2)` with the smaller coordinates first. A set of no
            boxes may also be `torch.tensor([])`.
        bboxes2: `[m, 4]`, in the same layout.
        mode: `"iou"` divides the shared area by the union, and `"iof"` by the area of the box from
            `bboxes1`.
        aligned: Whether to compare only rows of the same index, which needs `n == m`.
        offset: 0 or 1, added to every width and height. Use 1 where `(x2, y2)` is the last pixel
            inside the box.

    Returns:
        `[n, m]`, or `[n]` if `aligned`, in the dtype of `bboxes1`.
    """
    return box_iou(_reshape_if_empty(bboxes1), _reshape_if_empty(bboxes2), mode, aligned, offset)
