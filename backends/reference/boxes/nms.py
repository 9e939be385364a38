"""Greedy suppression, a block of boxes at a time, so that memory grows only with their number."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.suppression import best_first, survivors
from compat.backends.reference import backend

_BLOCK = 512
_STRIP = shapes.PAIRS_AT_ONCE // _BLOCK

# Which of the first boxes would suppress which of the second, among the pairs of a mask.
_Suppresses = Callable[[Tensor, Tensor, Tensor], Tensor]


def _leaders(
    boxes: Tensor, labels: Tensor | None, bounds: Tensor | None, suppresses: _Suppresses
) -> Tensor:
    """For boxes that come best first, the kept box that suppresses each, or the box itself.

    Boxes whose `bounds` do not meet are taken not to suppress each other.
    """
    leaders = torch.arange(len(boxes), device=boxes.device)
    labels = torch.zeros_like(leaders) if labels is None else labels
    waiting = labels.sort(stable=True).indices
    while len(waiting):
        block, waiting = waiting[:_BLOCK], waiting[_BLOCK:]
        rivals = (labels[block, None] == labels[block]) & (block[:, None] < block)
        hits = suppresses(boxes[block], boxes[block], rivals)
        keep = survivors(hits)
        leaders[block] = _first_hit(hits & keep[:, None], block, block)

        # Only the block's last label goes on beyond it.
        label = labels[block[-1:]]
        kept, later = block[keep & (labels[block] == label)], waiting[labels[waiting] == label]
        if len(kept) == 0 or len(later) == 0:
            continue
        if bounds is not None:  # A narrow strip of the plane meets few of the kept boxes.
            later = later[bounds[later, 0].argsort()]
        for strip in later.split(_STRIP):
            near = kept
            if bounds is not None:
                around = torch.cat([bounds[strip, :2].amin(0), bounds[strip, 2:].amax(0)])
                near = kept[shapes.bounds_meet(bounds[kept], around) | around.isnan().any()]
            if len(near):
                hits = suppresses(boxes[near], boxes[strip], rivals.new_ones(()))
                leaders[strip] = _first_hit(hits, near, strip)
        waiting = waiting[leaders[waiting] == waiting]
    return leaders


def _first_hit(hits: Tensor, rows: Tensor, otherwise: Tensor) -> Tensor:
    countdown = torch.arange(len(rows), 0, -1, device=hits.device, dtype=torch.float32)
    best = (hits * countdown[:, None]).amax(0).long()
    return torch.where(best > 0, rows[-best], otherwise)


def _kept(order: Tensor, leaders: Tensor) -> Tensor:
    return order[leaders == torch.arange(len(order), device=order.device)]


@backend.kernel("nms")
def nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float, offset: int
) -> Tensor:
    def suppresses(first: Tensor, second: Tensor, wanted: Tensor) -> Tensor:
        return wanted & (shapes.upright_overlaps(first[:, None], second, "iou", offset) > threshold)

    order = best_first(scores)
    boxes = widen(boxes.detach())[order]
    bounds = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1) if threshold >= 0 else None
    labels = None if labels is None else labels[order]
    return _kept(order, _leaders(boxes, labels, bounds, suppresses))


@backend.kernel("nms_match")
def nms_match(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    def suppresses(first: Tensor, second: Tensor, wanted: Tensor) -> Tensor:
        return wanted & (shapes.upright_overlaps(first[:, None], second, "iou", 0) >= threshold)

    order = best_first(scores)
    boxes = widen(boxes.detach())[order]
    leaders = _leaders(boxes, None, boxes if threshold > 0 else None, suppresses)
    groups, members = leaders.sort(stable=True)
    sizes = torch.zeros_like(groups).index_add(0, groups, torch.ones_like(groups))
    return order[members], sizes[sizes > 0]


def _polygon_nms(
    shape: shapes.Shape, boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float
) -> Tensor:
    def suppresses(first: Tensor, second: Tensor, wanted: Tensor) -> Tensor:
        return wanted & (shapes.all_overlaps(shape, first, second, "iou", wanted) > threshold)

    order = best_first(scores)
    boxes = widen(boxes.detach())[order]
    bounds = shape.bounds(boxes) if threshold >= 0 else None
    labels = None if labels is None else labels[order]
    return _kept(order, _leaders(boxes, labels, bounds, suppresses))


@backend.kernel("nms_rotated")
def nms_rotated(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return _polygon_nms(shapes.ROTATED, boxes, scores, labels, threshold)


@backend.kernel("nms_quadri")
def nms_quadri(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    return _polygon_nms(shapes.QUADRILATERAL, boxes, scores, labels, threshold)
