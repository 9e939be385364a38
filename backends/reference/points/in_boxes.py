"""Tests every point against every 3D box. `compat._ops.points.in_boxes` states each op."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunks, in_box_frame, widen_both
from compat.backends.reference import backend


@backend.kernel("points_in_boxes_all")
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """Return int32 flags of the boxes that hold each point."""
    flags = points.new_empty(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    for part, inside in _flags(points, boxes):
        flags[:, part] = inside
    return flags


@backend.kernel("points_in_boxes_part")
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """Return the first box that holds each point, or -1."""
    first, count = points.new_full(points.shape[:2], -1, dtype=torch.int32), boxes.shape[1]
    if count:
        box_numbers = torch.arange(count, dtype=torch.int32, device=points.device)
        for part, inside in _flags(points, boxes):
            lowest = torch.where(inside, box_numbers, count).amin(2)
            first[:, part] = torch.where(lowest < count, lowest, -1)
    return first


def _flags(points: Tensor, boxes: Tensor) -> Iterator[tuple[slice, Tensor]]:
    points, boxes = widen_both(points, boxes)
    for part in chunks(points.shape[1], len(boxes) * boxes.shape[1], points.device):
        yield part, in_box_frame(points[:, part, None], boxes[:, None])[0]
