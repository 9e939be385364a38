"""Upright NMS. The rotated forms are left out, since mmcv's rotated IoU is often wrong."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    UP_TO_FLOAT32,
    extension,
    packed,
    unfit,
)

_MOST_BOXES = 2**16  # mmcv holds a bit for each pair.


def _declines(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Iterator[str]:
    yield from unfit(boxes, on_cpu=True)
    if len(boxes) > _MOST_BOXES:
        yield "mmcv's table of pairs would be too large"
    if threshold < 0:
        yield "the threshold is negative"


@backend.kernel(
    "nms",
    declines=_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits="1 to 65,536 boxes; no negative threshold",
)
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    order = widen(scores.detach()).sort(descending=True, stable=True).indices
    boxes = boxes.detach().float()[order]
    # On a GPU a negative area suppresses boxes that it does not touch. A NaN suppresses nothing.
    has_area = (boxes[:, 2:] - boxes[:, :2] + offset > 0).all(1, keepdim=True)
    boxes = torch.where(has_area, boxes, torch.nan)
    groups = [torch.arange(len(boxes), device=boxes.device)]
    if labels is not None:  # Moving each label's boxes apart would round them.
        ranked, places = labels[order].sort(stable=True)
        groups = list(places.split(ranked.unique_consecutive(return_counts=True)[1].tolist()))
    # mmcv's sort is not stable, so it gets scores without ties.
    kept = [
        rows[
            extension().nms(
                packed(boxes[rows]), -rows.float(), iou_threshold=threshold, offset=offset
            )
        ]
        for rows in groups
    ]
    return order[torch.cat(kept).sort().values]
