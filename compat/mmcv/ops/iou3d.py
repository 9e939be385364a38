"""The overlaps and non-maximum suppression (NMS) of 3D boxes and of their views from above.

A 3D box is `(x, y, z, dx, dy, dz, yaw)`, where `(x, y, z)` is its centre. The yaw is in radians,
and turns the side `dx` from +x towards +y. "bev" stands for the bird's-eye view, which leaves out
`z` and `dz`.
"""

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
    """Return the area that each pair of 3D boxes shares when seen from above.

    Args:
        boxes_a: `[n, 7]`, as for `boxes_iou3d`.
        boxes_b: `[m, 7]`, in the same layout.

    Returns:
        The areas, not their ratios, as `[n, m]` in the dtype of `boxes_a`.
    """
    first, second = footprints("boxes_a", boxes_a), footprints("boxes_b", boxes_b)
    return iou_rotated.rotated_intersections(first, second, _ARGUMENT_NAMES)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the intersection over union of the volumes of each pair of 3D boxes.

    A box without volume overlaps nothing, and one that is not finite gives NaN. Both sets get
    gradients.

    Args:
        boxes_a: `[n, 7]`, each `(x, y, z, dx, dy, dz, yaw)`, where `(x, y, z)` is the centre. The
            yaw is in radians, and turns the side `dx` from +x towards +y.
        boxes_b: `[m, 7]`, in the same layout.

    Returns:
        `[n, m]`, in the dtype of `boxes_a`.
    """
    return iou_rotated.box_iou_3d(boxes_a, boxes_b, False, _ARGUMENT_NAMES)


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the indices of the 3D boxes that survive non-maximum suppression, seen from above.

    Args:
        boxes: `[boxes, 7]`, as for `boxes_iou3d`. `z` and `dz` play no part.
        scores: `[boxes]`. Of equal scores, the lower index counts as the better.
        iou_threshold: A box is dropped if its IoU with a better, kept box is above this.

    Returns:
        `[kept]` in int64, best first.
    """
    return nms.nms_rotated(footprints("boxes", boxes), scores, None, iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the indices that `nms3d` keeps for the same arguments if every yaw is taken as 0."""
    return nms.nms(upright_footprints("boxes", boxes), scores, None, iou_threshold)


def _warn_deprecated(old: str, new: str) -> None:
    """Warn the caller of the function named `old` that `new` replaces it."""
    warnings.warn(f"{old} is deprecated; use {new}", DeprecationWarning, stacklevel=3)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the intersection over union of each pair of rotated boxes given by two corners.

    This is deprecated in favour of `box_iou_rotated`, and gives a `DeprecationWarning`.

    Args:
        boxes_a: `[n, 5]`, each `(x1, y1, x2, y2, angle)`. That is an upright box, which is then
            turned about its centre from +x towards +y, by an angle in radians.
        boxes_b: `[m, 5]`, in the same layout.

    Returns:
        `[n, m]`, in the dtype of `boxes_a`.
    """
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
    """Return the indices of the rotated boxes, given by two corners, that survive suppression.

    This is deprecated in favour of `nms_rotated`, and gives a `DeprecationWarning`.

    Args:
        boxes: `[boxes, 5]`, as for `boxes_iou_bev`.
        scores: `[boxes]`. Of equal scores, the lower index counts as the better.
        thresh: A box is dropped if its IoU with a better, kept box is above this.
        pre_max_size: How many of the best boxes to consider, or `None` for all.
        post_max_size: How many of the kept boxes to return, or `None` for all.

    Returns:
        `[kept]` in int64, best first.
    """
    _warn_deprecated("nms_bev", "nms_rotated")
    nms.check_scored("boxes", boxes, 5, scores)
    rows = nms.best_first(scores)[:pre_max_size]
    keep = nms.nms_rotated(centred("boxes", boxes[rows]), scores[rows], None, thresh)
    return rows[keep[:post_max_size]]


def nms_normal_bev(boxes: Tensor, scores: Tensor, thresh: float) -> Tensor:
    """Return the indices that `nms_bev` keeps for the same arguments if every angle is taken as 0.

    This is deprecated in favour of `nms`, and gives a `DeprecationWarning`.
    """
    _warn_deprecated("nms_normal_bev", "nms")
    check_boxes("boxes", boxes, 5)
    return nms.nms(boxes[:, :4], scores, None, thresh)
