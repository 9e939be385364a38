"""Tests every point against every 3D box."""

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, arange, concat, full, given, op, run, where


def in_box_frame(points: Value, boxes: Value) -> tuple[Value, tuple[Value, Value, Value]]:
    """Do as the function of this name in `_shared.points.pairs` does, in a graph."""
    middle_x, middle_y, bottom, length, width, height, yaw = (boxes[..., i] for i in range(7))
    x, y, z = points[..., 0] - middle_x, points[..., 1] - middle_y, points[..., 2]
    cos, sin = op("Cos", yaw), op("Sin", yaw)
    along, across = x * cos + y * sin, y * cos - x * sin
    is_level = (z >= bottom) & (z <= bottom + height)
    is_inside = is_level & (op("Abs", along) < length / 2) & (op("Abs", across) < width / 2)
    return is_inside, (along, across, z - bottom)


@backend.kernel("points_in_boxes_all")
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    flags, _ = in_box_frame(given(points)[:, :, None], given(boxes)[:, None])
    return run(flags, (*points.shape[:2], boxes.shape[1]), torch.int32)


@backend.kernel("points_in_boxes_part")
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    flags, _ = in_box_frame(given(points)[:, :, None], given(boxes)[:, None])
    count = flags.size(2)
    none = full(count, flags.size(0), flags.size(1), 1)
    first = concat([where(flags, arange(count), count), none], 2).amin(2)
    return run(where(first < count, first, -1), points.shape[:2], torch.int32)
