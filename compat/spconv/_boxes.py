"""Overlaps and suppression of boxes in NumPy arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from compat._ops.sparse import corner_boxes
from compat.cumm.tensorview import _as_torch

if TYPE_CHECKING:
    from numpy.typing import NDArray


def rbbox_iou(
    box_corners: NDArray[Any],
    qbox_corners: NDArray[Any],
    standup_iou: NDArray[Any],
    standup_thresh: float,
) -> NDArray[Any]:
    """Return the IoU of every pair of rotated boxes, as `[boxes, others]` in the first's dtype.

    Args:
        box_corners: Each box's four corners (x, y) in either direction, `[boxes, 4, 2]`.
        qbox_corners: The same for the other boxes, `[others, 4, 2]`.
        standup_iou: The IoU of the upright boxes around them, `[boxes, others]`.
        standup_thresh: A pair gives 0 unless its `standup_iou` is above this.
    """
    first, second, standup = map(_as_torch, (box_corners, qbox_corners, standup_iou))
    return corner_boxes.corner_overlaps(first, second, standup, standup_thresh, False).numpy()


def rbbox_intersection(
    box_corners: NDArray[Any],
    qbox_corners: NDArray[Any],
    standup_iou: NDArray[Any],
    standup_thresh: float,
) -> NDArray[Any]:
    """Return the area that every pair of boxes shares, with the arguments of `rbbox_iou`."""
    first, second, standup = map(_as_torch, (box_corners, qbox_corners, standup_iou))
    return corner_boxes.corner_overlaps(first, second, standup, standup_thresh, True).numpy()


def rbbox_iou_loss(box_corners: NDArray[Any], qbox_corners: NDArray[Any]) -> NDArray[Any]:
    """Return the IoU of the boxes in each row of two `[boxes, 4, 2]` arrays, as `[boxes]`."""
    return corner_boxes.aligned_corner_ious(_as_torch(box_corners), _as_torch(qbox_corners)).numpy()


def non_max_suppression_cpu(
    boxes: NDArray[Any], order: NDArray[Any], thresh: float, eps: float = 0.0
) -> list[int]:
    """Return the rows of the upright boxes that no better kept box suppresses, best first.

    Args:
        boxes: Rows that start with (x1, y1, x2, y2), `[boxes, 4 or more]`.
        order: The rows from best to worst, as integers `[boxes]`.
        thresh: The least IoU that suppresses.
        eps: What is added to every width and height.
    """
    return corner_boxes.suppress_upright(_as_torch(boxes), _as_torch(order), thresh, eps).tolist()


def rotate_non_max_suppression_cpu(
    boxes: NDArray[Any], order: NDArray[Any], standup_iou: NDArray[Any], thresh: float
) -> list[int]:
    """Return the rows of the rotated boxes that no better kept box suppresses, best first.

    Args:
        boxes: Each box's four corners (x, y) in either direction, `[boxes, 4, 2]`.
        order: The rows from best to worst, as integers `[boxes]`.
        standup_iou: `[boxes, boxes]`. Only a pair whose value is positive is compared.
        thresh: The least IoU that suppresses.
    """
    corners, ranking, standup = map(_as_torch, (boxes, order, standup_iou))
    return corner_boxes.suppress_corners(corners, ranking, standup, thresh).tolist()


def non_max_suppression(
    boxes: NDArray[Any], keep_out: NDArray[Any], nms_overlap_thresh: float, device_id: int = 0
) -> int:
    """Write the rows of the boxes that stay to the start of `keep_out`, and return their number.

    This is spconv 1's function for a GPU. It adds 1 to every width and height.

    Args:
        boxes: Rows that start with (x1, y1, x2, y2), from best to worst, `[boxes, 4 or more]`.
        keep_out: An int32 or int64 array with room for every row, `[boxes]`.
        nms_overlap_thresh: An IoU above this suppresses.
        device_id: Accepted and ignored.
    """
    if keep_out.ndim != 1 or len(keep_out) < len(boxes):
        raise ValueError(f"keep_out must have shape [{len(boxes)}], not {list(keep_out.shape)}")
    if keep_out.dtype.kind not in "iu" or keep_out.itemsize < 4:
        raise TypeError(f"keep_out must hold integers of 32 or 64 bits, not {keep_out.dtype}")
    kept = corner_boxes.suppress_sorted_pixels(_as_torch(boxes), nms_overlap_thresh)
    keep_out[: len(kept)] = kept.numpy()
    return len(kept)
