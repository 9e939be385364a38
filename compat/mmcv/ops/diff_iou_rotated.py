"""The differentiable IoU of matching rotated boxes in a batch, for use in losses."""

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
    """Check that both tensors are `[batch, boxes, columns]`, and merge their first two axes."""
    check_shape(names[0], first, "batch", "boxes", columns)
    check_shape(names[1], second, *first.shape)
    return first.flatten(0, 1), second.flatten(0, 1)


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """Return the intersection over union of each pair of matching rotated boxes, with gradients.

    A box without area overlaps nothing, and one that is not finite gives NaN.

    Args:
        box1: `[batch, boxes, 5]`, each `(cx, cy, w, h, angle)`. The angle is in radians, and turns
            the side `w` from +x towards +y.
        box2: The boxes to compare them with, in the same shape and layout.

    Returns:
        `[batch, boxes]`, in the dtype of `box1`.
    """
    names = ("box1", "box2")
    first, second = _flatten_batches(box1, box2, 5, names)
    iou = box_iou_rotated(first, second, "iou", aligned=True, names=names)
    return iou.reshape(box1.shape[:2])


def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Return the intersection over union of each pair of matching 3D boxes, with gradients.

    Args:
        box3d1: `[batch, boxes, 7]`, each `(x, y, z, dx, dy, dz, yaw)`, where `(x, y, z)` is the
            centre. The yaw is in radians, and turns the side `dx` from +x towards +y.
        box3d2: The boxes to compare them with, in the same shape and layout.

    Returns:
        The ratios of the volumes, `[batch, boxes]`, in the dtype of `box3d1`.
    """
    names = ("box3d1", "box3d2")
    first, second = _flatten_batches(box3d1, box3d2, 7, names)
    iou = box_iou_3d(first, second, aligned=True, names=names)
    return iou.reshape(box3d1.shape[:2])


def box2corners(box: Tensor) -> Tensor:
    """Return the four corners of each rotated box.

    Args:
        box: `[batch, boxes, 5]`, as for `diff_iou_rotated_2d`.

    Returns:
        `[batch, boxes, 4, 2]`, each corner `(x, y)`, in float32 or wider. Along the box's own axes
        they lie at `(w/2, h/2)`, `(-w/2, h/2)`, `(-w/2, -h/2)` and `(w/2, -h/2)`.
    """
    return polygons.rotated_corners(box)


def oriented_box_intersection_2d(corners1: Tensor, corners2: Tensor) -> tuple[Tensor, Tensor]:
    """Return the area that each pair of matching boxes shares, and the outline of that area.

    Args:
        corners1: `[batch, boxes, 4, 2]`, the corners `(x, y)` of convex quadrilaterals, such as
            `box2corners` returns. They follow the outline in either direction.
        corners2: The quadrilaterals to intersect them with, in the same shape.

    Returns:
        The areas, `[batch, boxes]`, and the outlines, `[batch, boxes, 9, 2]`. An outline lists its
        corners from +x towards +y around their mean, repeats the first, and is padded with zeros.
        It is all zeros where the boxes share no area.
    """
    return polygons.convex_intersection(corners1, corners2)
