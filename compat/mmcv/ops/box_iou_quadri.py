"""The overlaps of quadrilaterals."""

from torch import Tensor

from compat._ops.boxes import iou_rotated

__all__ = ["box_iou_quadri"]


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False
) -> Tensor:
    """Return the intersection over union (IoU) of two sets of quadrilaterals.

    Concave quadrilaterals are exact too. One without area overlaps nothing, and one that is not
    finite gives NaN. Both sets get gradients.

    Args:
        bboxes1: `[n, 8]`, each `(x1, y1, ..., x4, y4)`. The corners follow the outline, in either
            direction.
        bboxes2: `[m, 8]`, in the same layout.
        mode: `"iou"` divides the shared area by the union, and `"iof"` by the area of the
            quadrilateral from `bboxes1`.
        aligned: Whether to compare only rows of the same index, which needs `n == m`.

    Returns:
        `[n, m]`, or `[n]` if `aligned`, in the dtype of `bboxes1`.
    """
    return iou_rotated.box_iou_quadri(bboxes1, bboxes2, mode, aligned)
