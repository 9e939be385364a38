"""The overlaps of boxes seen from above, as NumPy arrays, by which detections are scored."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.settings import whole_number
from compat._ops.boxes.iou_rotated import box_iou_rotated, rotated_intersections
from compat._ops.boxes.layouts import check_boxes, mirror_angles, unsigned_sides

__all__ = ["rotate_iou_gpu_eval"]

_NAMES = ("boxes", "query_boxes")
_OVER_UNION, _OVER_QUERY_BOX, _OVER_BOX = -1, 0, 1


def rotate_iou_gpu_eval(
    boxes: NDArray[Any], query_boxes: NDArray[Any], criterion: int = -1, device_id: int = 0
) -> NDArray[np.float32]:
    """Return the overlap of each box with each query box. The host computes it, in float64.

    Args:
        boxes: `[N, 5]`, each (cx, cy, w, h, radians). An angle turns from +x towards -y.
        query_boxes: `[K, 5]`, in the same layout.
        criterion: What the shared area is divided by: -1 for the union, 0 for the query box's
            area, 1 for the box's, and any other integer for nothing.
        device_id: The original's GPU, which has no effect.

    Returns:
        `[N, K]`, in float32 whatever the boxes' dtype.
    """
    first, second = _as_rotated_boxes("boxes", boxes), _as_rotated_boxes("query_boxes", query_boxes)
    criterion = whole_number("criterion", criterion, least=-MAX_COUNT)
    whole_number("device_id", device_id, least=0)
    if criterion == _OVER_UNION:
        overlaps = box_iou_rotated(first, second, "iou", False, names=_NAMES)
    elif criterion == _OVER_QUERY_BOX:
        overlaps = box_iou_rotated(second, first, "iof", False, names=_NAMES[::-1]).T
    elif criterion == _OVER_BOX:
        overlaps = box_iou_rotated(first, second, "iof", False, names=_NAMES)
    else:
        overlaps = rotated_intersections(first, second, _NAMES)
    return np.ascontiguousarray(overlaps.numpy(), dtype=np.float32)


def _as_rotated_boxes(name: str, array: NDArray[Any]) -> Tensor:
    """Return an array of the metric's boxes as a float64 tensor in the layout of our ops."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, not {type(array).__name__}")
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.shape[:1] == (0,):  # An empty list of boxes has lost its columns.
        array = array.reshape(0, 5)
    boxes = torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
    check_boxes(name, boxes, 5)
    # KITTI gives the regions to ignore sides of -1.
    return mirror_angles(unsigned_sides(boxes))
