"""Non-maximum suppression by where boxes' centres lie, and by any other rule for a pair.

Scores and results are as in `compat._ops.boxes.nms`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._base.precision import widen
from compat._ops.boxes.nms import check_scored
from compat.backends._shared.boxes.suppression import best_first, survivors
from compat.backends.onnx import _steps

# Which of the first boxes would suppress which of the second, as flags `[first, second]`.
Rule = Callable[[Tensor, Tensor], Tensor]

_BLOCK = 256
# The rule of sight merges boxes within 5 m and 30 degrees. It takes other pairs to be 10 m apart.
_MERGE_SQUARED, _MERGE_YAW, _APART_SQUARED = 25.0, 0.523598, 100.0


def suppress(boxes: Tensor, scores: Tensor, rule: Rule) -> Tensor:
    """Return the rows of the boxes that no better kept box suppresses under `rule`."""
    boxes, waiting = widen(boxes.detach()), best_first(scores)
    if is_exporting_to_onnx():
        return waiting[_steps.survivors(rule(boxes[waiting], boxes[waiting]))]
    kept = [waiting[:0]]
    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        kept.append(block[survivors(rule(boxes[block], boxes[block]).triu(1))])
        waiting = waiting[~rule(boxes[kept[-1]], boxes[waiting]).any(0)]
    return torch.cat(kept)


def nms_on_sight(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Suppress the boxes `[boxes, 7]` that lie within `threshold` of one ray from the origin.

    A pair must also be near, of like yaw, on one side, and outside the 120 degrees around +x.
    """
    check_scored("boxes", boxes, 7, scores)
    _refuse_nan("threshold", threshold)

    def on_one_ray(first: Tensor, second: Tensor) -> Tensor:
        (x, y, yaw), (u, v, other_yaw) = first.T[[0, 1, 6], :, None], second.T[[0, 1, 6]]
        apart = (x * u + y * v <= 0) | _is_ahead(x, y) | _is_ahead(u, v)
        apart = apart | ((x - u).square() + (y - v).square() >= _MERGE_SQUARED)
        apart = apart | ((yaw - other_yaw).abs() >= _MERGE_YAW)
        further = torch.maximum(x * x + y * y, u * u + v * v)
        off_the_ray: Tensor = (x * v - y * u).square() / (further + 1e-4)
        return off_the_ray.masked_fill(apart, _APART_SQUARED) < threshold**2

    return suppress(boxes, scores, on_one_ray)


def nms_by_projection(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Suppress the boxes (x, y, w, h, radians) whose centres are within a kept box's `w` and `h`.

    The offset is measured along the kept box's axes, whose angle turns from +x towards -y. Such a
    pair counts as an IoU of 0.5, so a `threshold` of 0.5 or more suppresses nothing.
    """
    check_scored("boxes", boxes, 5, scores)
    _refuse_nan("iou_threshold", threshold)

    def within_reach(first: Tensor, second: Tensor) -> Tensor:
        x, y, width, height, angle = first.T[..., None]
        dx, dy, cos, sin = x - second[:, 0], y - second[:, 1], angle.cos(), angle.sin()
        along, across = dx * cos - dy * sin, dx * sin + dy * cos
        return torch.logical_and(along.abs() <= width, across.abs() <= height)

    return suppress(boxes, scores, within_reach) if threshold < 0.5 else best_first(scores)


def _is_ahead(x: Tensor, y: Tensor) -> Tensor:
    return x > y.abs() / math.sqrt(3)


def _refuse_nan(name: str, threshold: float) -> None:
    if math.isnan(threshold):
        raise ValueError(f"{name} must not be NaN")
