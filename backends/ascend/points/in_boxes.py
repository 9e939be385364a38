"""Finds the points in 3D boxes, by mx_driving's `points_in_boxes_all`.

Its `points_in_box` is not used, since that counts the side faces as inside.
"""

from torch import Tensor

from compat.backends._shared.points.in_boxes_corrections import all_boxes, first_box
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without
from compat.backends.ascend._libraries import mx_driving, on_its_device

_LIMITS = (
    RECENT_CHIP,
    NO_EMPTY_TENSOR,
    under_2_31(
        "pairs of a point and a box",
        lambda points, boxes: len(points) * points.shape[1] * boxes.shape[1],
    ),
)
_declines = declines_without("points_in_boxes_all")


def _flags(points: Tensor, boxes: Tensor) -> Tensor:
    flags: Tensor = mx_driving[""].points_in_boxes_all(boxes, points)
    return flags


@backend.kernel("points_in_boxes_all", needs=mx_driving, declines=_declines, limits=_LIMITS)
@on_its_device
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return all_boxes(_flags, points, boxes)


@backend.kernel("points_in_boxes_part", needs=mx_driving, declines=_declines, limits=_LIMITS)
@on_its_device
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return first_box(_flags, points, boxes)
