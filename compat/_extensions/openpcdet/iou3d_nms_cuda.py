import torch
from torch import Tensor

from compat._ops.boxes import nms
from compat._ops.boxes.iou_rotated import box_iou_rotated, rotated_intersections
from compat._ops.boxes.layouts import footprints, upright_footprints

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]

_NAMES = ("boxes_a", "boxes_b")


def _from_above(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    return footprints("boxes_a", boxes_a.detach()), footprints("boxes_b", boxes_b.detach())


def _fill(result: Tensor, values: Tensor) -> int:
    result.copy_(values.reshape(result.shape))
    return 1


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    return _fill(result, rotated_intersections(*_from_above(boxes_a, boxes_b), _NAMES))


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    first, second = _from_above(boxes_a, boxes_b)
    share = box_iou_rotated(first, second, "iof", True, names=_NAMES)
    return _fill(result, share * first[:, 2] * first[:, 3])


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    first, second = _from_above(boxes_a, boxes_b)
    return _fill(result, box_iou_rotated(first, second, "iou", False, names=_NAMES))


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, result: Tensor) -> int:
    first, second = _from_above(boxes_a, boxes_b)
    return _fill(result, box_iou_rotated(first, second, "iou", True, names=_NAMES))


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """The boxes come best first. It fills the start of `keep`, and returns that length."""
    flat = footprints("boxes", boxes)
    return _fill_start(keep, nms.nms_rotated(flat, _tied(boxes), None, threshold))


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    flat = upright_footprints("boxes", boxes)
    return _fill_start(keep, nms.nms(flat, _tied(boxes), None, threshold))


def _tied(boxes: Tensor) -> Tensor:
    """Equal scores keep the boxes' order."""
    return torch.zeros(len(boxes), device=boxes.device)


def _fill_start(keep: Tensor, kept: Tensor) -> int:
    keep[: len(kept)] = kept.to(keep.device)
    return len(kept)


boxes_iou_bev_cpu = boxes_iou_bev_gpu
paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
