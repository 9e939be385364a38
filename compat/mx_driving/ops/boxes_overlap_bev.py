"""The overlaps of boxes as seen from above, under mx_driving's names."""

from torch import Tensor

from compat._ops.boxes import iou_rotated
from compat._ops.boxes.layouts import centred, footprints, mirror_angles, unsigned_sides

__all__ = ["boxes_iou_bev", "boxes_overlap_bev", "npu_boxes_overlap_bev"]

_NAMES = "boxes_a", "boxes_b"


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the area that each pair of footprints shares, as `[len(boxes_a), len(boxes_b)]`.

    Boxes `[boxes, 7]` are (x, y, z, dx, dy, dz, yaw), and turn from +x towards +y. Boxes
    `[boxes, 5]` are (x1, y1, x2, y2, radians), and turn the other way.
    """
    if boxes_a.shape[-1:] == (5,):
        sets = map(centred, _NAMES, (boxes_a, boxes_b))
        first, second = (mirror_angles(unsigned_sides(boxes)) for boxes in sets)
    else:
        first, second = map(footprints, _NAMES, (boxes_a, boxes_b))
    return iou_rotated.rotated_intersections(first, second, _NAMES).to(boxes_a.dtype)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Return the IoU of the footprints of each pair of boxes (x, y, z, dx, dy, dz, yaw).

    Both are `[boxes, 7]`, and the result is `[len(boxes_a), len(boxes_b)]`.
    """
    first, second = map(footprints, _NAMES, (boxes_a, boxes_b))
    return iou_rotated.box_iou_rotated(first, second, "iou", False, names=_NAMES)


npu_boxes_overlap_bev = boxes_overlap_bev
"""The older name of `boxes_overlap_bev`."""
