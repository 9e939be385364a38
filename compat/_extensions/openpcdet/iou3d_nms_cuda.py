"""OpenPCDet's overlaps and NMS of boxes seen from above, each `[boxes, 7]`."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._extensions.openpcdet._kept import equal_scores, fill_start
from compat._ops._checks.tensors import check_tensor
from compat._ops.boxes import nms
from compat._ops.boxes.iou_rotated import box_iou_rotated, rotated_intersections
from compat._ops.boxes.layouts import footprints, upright_footprints

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_cpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]

_NAMES = ("boxes_a", "boxes_b")


def _from_above(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    return footprints("boxes_a", boxes_a.detach()), footprints("boxes_b", boxes_b.detach())


def _fill(result: Tensor, values: Tensor) -> int:
    check_tensor("result", result)
    is_column = values.dim() == 1 and result.dim() == 2
    fill(result=(result, values[:, None] if is_column else values))
    return 1


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the area that each pair of boxes shares, and return 1."""
    return _fill(result, rotated_intersections(*_from_above(boxes_a, boxes_b), _NAMES))


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result` with the area that the two boxes of each row share, and return 1."""
    first, second = _from_above(boxes_a, boxes_b)
    share = box_iou_rotated(first, second, "iof", True, names=_NAMES)
    return _fill(result, share * first[:, 2] * first[:, 3])


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the IoU of each pair of boxes, and return 1."""
    first, second = _from_above(boxes_a, boxes_b)
    return _fill(result, box_iou_rotated(first, second, "iou", False, names=_NAMES))


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result` with the IoU of the two boxes of each row, and return 1."""
    first, second = _from_above(boxes_a, boxes_b)
    return _fill(result, box_iou_rotated(first, second, "iou", True, names=_NAMES))


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """Fill the start of `keep` with the rows that survive rotated NMS, and return their number.

    The boxes come best first. One is dropped if its IoU with a kept one is over `threshold`.
    """
    flat = footprints("boxes", boxes)
    return fill_start(keep, nms.nms_rotated(flat, equal_scores(boxes), None, threshold))


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """Do as `nms_gpu` does, with each box's yaw ignored."""
    flat = upright_footprints("boxes", boxes)
    return fill_start(keep, nms.nms(flat, equal_scores(boxes), None, threshold))


boxes_iou_bev_cpu = boxes_iou_bev_gpu
nms_cpu = nms_gpu  # DrivingSDK's port of CenterPoint adds it.
paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
