"""Finds the points in 3D boxes with a vendor's kernel that is exact only for their footprints."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends._shared.layout import joined
from compat.backends._shared.points.pairs import chunks

# From points and boxes to int32 `[batch, points, boxes]`.
_Flags = Callable[[Tensor, Tensor], Tensor]


def all_boxes(flags_of: _Flags, points: Tensor, boxes: Tensor) -> Tensor:
    """Return int32 flags `[batch, points, boxes]` of the boxes that hold each point.

    `flags_of` tests the footprints alone, since it rounds the top and bottom and lets a NaN in.
    """
    points, boxes = points.float().contiguous(), boxes.float().contiguous()
    flat_points, flat_boxes = points.clone(), boxes.clone()
    flat_points[..., 2], flat_boxes[..., 2], flat_boxes[..., 5] = 0, -1, 2
    z, bottom, height = points[:, :, None, 2], boxes[:, None, :, 2], boxes[:, None, :, 5]
    return flags_of(flat_points, flat_boxes).mul_((z >= bottom) & (z <= bottom + height))


def first_box(flags_of: _Flags, points: Tensor, boxes: Tensor) -> Tensor:
    """Return the first box that holds each point, or -1, as int32 `[batch, points]`."""
    count = boxes.shape[1]
    countdown = torch.arange(count, 0, -1, dtype=torch.int32, device=boxes.device)
    parts = chunks(points.shape[1], len(boxes) * count, points.device)
    best = joined(
        [(all_boxes(flags_of, points[:, p], boxes) * countdown).amax(2) for p in parts], 1
    )
    return torch.where(best > 0, count - best, -1)
