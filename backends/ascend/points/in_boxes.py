"""Both ops run on `points_in_boxes_all`. The vendor's `points_in_box` counts side faces in."""

from collections.abc import Iterator

from torch import Tensor

from compat.backends._shared.points.in_boxes_corrections import all_boxes, first_box
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_LIMITS = "under 2^31 pairs; no empty tensor"


def _declines(points: Tensor, boxes: Tensor) -> Iterator[str]:
    yield from unfit_for("points_in_boxes_all", points, boxes)
    if len(points) * points.shape[1] * boxes.shape[1] >= 2**31:
        yield "the pairs are too many for 32-bit offsets"


def _flags(points: Tensor, boxes: Tensor) -> Tensor:
    flags: Tensor = mx_driving[""].points_in_boxes_all(boxes, points)
    return flags


@backend.kernel("points_in_boxes_all", declines=_declines, needs=mx_driving, limits=_LIMITS)
@on_its_device
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return all_boxes(_flags, points, boxes)


@backend.kernel("points_in_boxes_part", declines=_declines, needs=mx_driving, limits=_LIMITS)
@on_its_device
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return first_box(_flags, points, boxes)
