"""Upright NMS. The rotated forms are left out, since mmcv's rotated IoU is often wrong."""

from collections.abc import Iterator

from torch import Tensor

from compat.backends._suppression import best_first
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
    yield from unfit(boxes, on_cpu=True, on_npu="nms_npu")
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
    order = best_first(scores)
    boxes = boxes.detach().float()[order]
    # A box without a finite area meets no other. mmcv would flip it, or let it suppress.
    sides = boxes[:, 2:] - boxes[:, :2] + offset
    has_area = ((sides > 0) & sides.isfinite()).all(1)
    (rivals,), kept = has_area.nonzero(as_tuple=True), ~has_area
    groups = [rivals]
    if labels is not None:  # Moving each label's boxes apart would round them.
        ranked, places = labels[order[rivals]].sort(stable=True)
        sizes = ranked.unique_consecutive(return_counts=True)[1].tolist()
        groups = list(rivals[places].split(sizes))
    for rows in groups if len(rivals) else ():
        # mmcv's sort is not stable, and on an NPU it drops scores up to 0.
        ranks = (len(boxes) - rows).float()
        found = extension().nms(packed(boxes[rows]), ranks, iou_threshold=threshold, offset=offset)
        kept[rows[found]] = True
    return order[kept]
