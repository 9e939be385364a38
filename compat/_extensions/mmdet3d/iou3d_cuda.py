"""The overlaps and NMS of boxes seen from above, of mmdet3d 0.x.

A box is (x1, y1, x2, y2, angle): an upright one, turned about its centre from +x towards -y.
"""

from torch import Tensor

from compat._extensions.mmdet3d import iou3d_cuda_1_0 as _later
from compat._extensions.mmdet3d.iou3d_cuda_1_0 import nms_normal_gpu
from compat._ops.boxes.layouts import check_boxes, mirror_angles

__all__ = ["boxes_iou_bev_gpu", "boxes_overlap_bev_gpu", "nms_gpu", "nms_normal_gpu"]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the area that each pair of boxes shares, and return 1."""
    first, second = _anticlockwise("boxes_a", boxes_a), _anticlockwise("boxes_b", boxes_b)
    return _later.boxes_overlap_bev_gpu(first, second, result)


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the IoU of each pair of boxes, and return 1."""
    first, second = _anticlockwise("boxes_a", boxes_a), _anticlockwise("boxes_b", boxes_b)
    return _later.boxes_iou_bev_gpu(first, second, result)


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float, device_id: int | None) -> int:
    """Fill the start of `keep` with the rows that survive rotated NMS, and return their number."""
    return _later.nms_gpu(_anticlockwise("boxes", boxes), keep, threshold, device_id)


def _anticlockwise(name: str, boxes: Tensor) -> Tensor:
    """Return the same boxes, with their angles measured the other way."""
    check_boxes(name, boxes, 5)
    return mirror_angles(boxes)
