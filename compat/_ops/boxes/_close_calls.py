"""Tells the self-check where one rounding changes all that NMS keeps afterwards.

Two right kernels may then differ widely, so it asks before it blames one.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from compat._ops._choices import first_difference
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.suppression import best_first

_OVERLAP_MARGIN = 1e-3


def _on_the_threshold(
    overlaps: Callable[[Tensor, Tensor], Tensor],
    actual: Tensor,
    expected: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
) -> bool:
    """Tell whether the best box that only one list keeps has an overlap near the threshold."""
    place = first_difference(actual, expected)
    disputed = torch.cat([actual[place : place + 1], expected[place : place + 1]]).sort().values
    if disputed[0] < 0 or disputed[-1] >= len(boxes):
        return False
    box, kept = disputed[best_first(scores[disputed])[:1]], expected[:place]
    if labels is not None:
        kept = kept[labels[kept] == labels[box]]
    if len(kept) == 0:
        return False
    most = overlaps(boxes[kept].double(), boxes[box].double()).max()
    return bool((most - threshold).abs() <= _OVERLAP_MARGIN)


def is_close_upright_call(
    actual: Tensor,
    expected: Tensor,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    offset: int,
) -> bool:
    """Tell whether two results of `nms` part at an overlap too near the threshold to call."""
    overlaps = partial(shapes.upright_overlaps, mode="iou", offset=offset)
    return _on_the_threshold(overlaps, actual, expected, boxes, scores, labels, threshold)


def _polygon_overlaps(shape: shapes.Shape, kept: Tensor, box: Tensor) -> Tensor:
    return shapes.paired_overlaps(shape, kept, box.expand_as(kept), "iou")


is_close_rotated_call = partial(_on_the_threshold, partial(_polygon_overlaps, shapes.ROTATED))
is_close_quadrilateral_call = partial(
    _on_the_threshold, partial(_polygon_overlaps, shapes.QUADRILATERAL)
)
