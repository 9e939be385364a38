import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import widen_both
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("points_in_boxes_all")
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _in_boxes(points, boxes, False)


@backend.kernel("points_in_boxes_part")
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return _in_boxes(points, boxes, True)


def scene(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    points, boxes = widen_both(points, boxes)
    return points.transpose(1, 2).contiguous(), boxes.contiguous()


def _fake_flags(points: Tensor, boxes: Tensor, first: bool) -> Tensor:
    shape = points.shape[:2] if first else (*points.shape[:2], boxes.shape[1])
    return points.new_empty(shape, dtype=torch.int32)


@library_op("points_in_boxes", fake=_fake_flags)
def _in_boxes(points: Tensor, boxes: Tensor, first: bool) -> Tensor:
    return native().points_in_boxes(*scene(points, boxes), first)
