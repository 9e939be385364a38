"""Overlaps and NMS of 3D boxes, (x, y, z, dx, dy, dz, yaw), and of their views from above."""

import warnings

from torch import Tensor

from compat._ops.boxes import iou_rotated, nms
from compat._ops.boxes.layouts import centred, check_boxes, footprints, upright_footprints

__all__ = [
    "boxes_iou3d",
    "boxes_iou_bev",
    "boxes_overlap_bev",
    "nms3d",
    "nms3d_normal",
    "nms_bev",
    "nms_normal_bev",
]

_ARGUMENT_NAMES = ("boxes_a", "boxes_b")


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The area that each pair shares, seen from above."""
    first, second = footprints("boxes_a", boxes_a), footprints("boxes_b", boxes_b)
    return iou_rotated.rotated_intersections(first, second, _ARGUMENT_NAMES)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of each pair's volumes. z is the centre."""
    return iou_rotated.box_iou_3d(boxes_a, boxes_b, False, _ARGUMENT_NAMES)


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept rows, best first, by the IoU seen from above."""
    return nms.nms_rotated(footprints("boxes", boxes), scores, None, iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """As `nms3d`, with every yaw taken as 0."""
    return nms.nms(upright_footprints("boxes", boxes), scores, None, iou_threshold)


def _warn_deprecated(old: str, new: str) -> None:
    warnings.warn(f"{old} is deprecated; use {new}", DeprecationWarning, stacklevel=3)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The IoU of each pair of (x1, y1, x2, y2, angle)."""
    _warn_deprecated("boxes_iou_bev", "box_iou_rotated")
    first, second = centred("boxes_a", boxes_a), centred("boxes_b", boxes_b)
    iou = iou_rotated.box_iou_rotated(first, second, "iou", False, names=_ARGUMENT_NAMES)
    return iou.to(boxes_a.dtype)


def nms_bev(
    boxes: Tensor,
    scores: Tensor,
    thresh: float,
    pre_max_size: int | None = None,
    post_max_size: int | None = None,
) -> Tensor:
    """The kept rows of (x1, y1, x2, y2, angle), with limits on their number before and after."""
    _warn_deprecated("nms_bev", "nms_rotated")
    nms.check_scored("boxes", boxes, 5, scores)
    rows = nms.best_first(scores)[:pre_max_size]
    keep = nms.nms_rotated(centred("boxes", boxes[rows]), scores[rows], None, thresh)
    return rows[keep[:post_max_size]]


def nms_normal_bev(boxes: Tensor, scores: Tensor, thresh: float) -> Tensor:
    """As `nms_bev`, with every angle taken as 0."""
    _warn_deprecated("nms_normal_bev", "nms")
    check_boxes("boxes", boxes, 5)
    return nms.nms(boxes[:, :4], scores, None, thresh)
