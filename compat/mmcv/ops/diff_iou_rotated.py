"""The IoU of matching rotated boxes in a batch, for losses."""

from torch import Tensor

from compat._ops._checks.tensors import check_shape
from compat._ops.boxes import polygons
from compat._ops.boxes.iou_rotated import box_iou_3d, box_iou_rotated

__all__ = [
    "box2corners",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "oriented_box_intersection_2d",
]


def _flatten_batches(
    first: Tensor, second: Tensor, columns: int, names: tuple[str, str]
) -> tuple[Tensor, Tensor]:
    check_shape(names[0], first, "batch", "boxes", columns)
    check_shape(names[1], second, *first.shape)
    return first.flatten(0, 1), second.flatten(0, 1)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Of `[batch, boxes, 5]`: (cx, cy, w, h, radians)."""
    names = ("box1", "box2")
    first, second = _flatten_batches(box1, box2, 5, names)
    iou = box_iou_rotated(first, second, "iou", aligned=True, names=names)
    return iou.reshape(box1.shape[:2])


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Of `[batch, boxes, 7]`: (x, y, z, dx, dy, dz, yaw), where z is the centre."""
    names = ("box3d1", "box3d2")
    first, second = _flatten_batches(box3d1, box3d2, 7, names)
    iou = box_iou_3d(first, second, aligned=True, names=names)
    return iou.reshape(box3d1.shape[:2])


def box2corners(box: Tensor) -> Tensor:
    """`[batch, boxes, 5]` as `[batch, boxes, 4, 2]`, from (+w, +h) round to (+w, -h)."""
    return polygons.rotated_corners(box)


def oriented_box_intersection_2d(corners1: Tensor, corners2: Tensor) -> tuple[Tensor, Tensor]:
    """The area that matching boxes share, and its closed outline, padded to 9 with zeros."""
    return polygons.convex_intersection(corners1, corners2)
