"""The overlaps and NMS of boxes seen from above, of mmdet3d 1.0.0rc0.

A box is (x1, y1, x2, y2, angle): an upright one, turned about its centre from +x towards +y.
"""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._extensions.openpcdet._kept import equal_scores, fill_start
from compat._ops.boxes import nms
from compat._ops.boxes.iou_rotated import box_iou_rotated, rotated_intersections
from compat._ops.boxes.layouts import centred, check_boxes

__all__ = ["boxes_iou_bev_gpu", "boxes_overlap_bev_gpu", "nms_gpu", "nms_normal_gpu"]

_NAMES = ("boxes_a", "boxes_b")


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the area that each pair of boxes shares, and return 1."""
    fill(result=(result, rotated_intersections(*_centred(boxes_a, boxes_b), _NAMES)))
    return 1


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    """Fill `result`, `[a, b]`, with the IoU of each pair of boxes, and return 1."""
    first, second = _centred(boxes_a, boxes_b)
    fill(result=(result, box_iou_rotated(first, second, "iou", False, names=_NAMES)))
    return 1


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float, device_id: int | None) -> int:
    """Fill the start of `keep` with the rows that survive rotated NMS, and return their number.

    The boxes come best first. One is dropped if its IoU with a kept one is over `threshold`.
    `device_id` is ignored.
    """
    kept = nms.nms_rotated(centred("boxes", boxes), equal_scores(boxes), None, threshold)
    return fill_start(keep, kept)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float, device_id: int | None) -> int:
    """Do as `nms_gpu` does, with each box's angle ignored."""
    check_boxes("boxes", boxes, 5)
    return fill_start(keep, nms.nms(boxes[:, :4], equal_scores(boxes), None, threshold))


def _centred(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    return centred("boxes_a", boxes_a).detach(), centred("boxes_b", boxes_b).detach()
