"""Greedy suppression, a block of boxes at a time, so that memory grows only with their number."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.boxes import shapes
from compat.backends._shared.boxes.shapes import pairs_at_once, upright_overlaps
from compat.backends._shared.boxes.suppression import best_first, survivors
from compat.backends.reference import backend

_BLOCK = 512
_STRIP = shapes.PAIRS_AT_ONCE // _BLOCK

# Which of the first boxes would suppress which of the second, among the pairs of a mask.
_Suppresses = Callable[[Tensor, Tensor, Tensor], Tensor]


def _leaders(
    boxes: Tensor, labels: Tensor | None, bounds: Tensor | None, suppresses: _Suppresses
) -> Tensor:
    """Return for each box the kept box that suppresses it, or else the box itself.

    The boxes come best first. Those whose `bounds` do not meet are taken not to suppress each
    other.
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
    """Return the rows of the upright boxes that no better kept box suppresses.

    Args:
        boxes: (x1, y1, x2, y2), as `[boxes, 4]`.
        scores: Floating `[boxes]`. Of equal scores, the lower row is the better.
        labels: `[boxes]` or `None`. Boxes with different labels never suppress each other.
        threshold: An IoU above it suppresses. It may be negative, but is never NaN.
        offset: 0 or 1, which is added to every width and height.

    Returns:
        int64 `[kept]`, best first.
    """

    def suppresses(first: Tensor, second: Tensor, wanted: Tensor) -> Tensor:
        return wanted & (shapes.upright_overlaps(first[:, None], second, "iou", offset) > threshold)

    order = best_first(scores)
    boxes = widen(boxes.detach())[order]
    bounds = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1) if threshold >= 0 else None
    labels = None if labels is None else labels[order]
    return _kept(order, _leaders(boxes, labels, bounds, suppresses))


@backend.kernel("nms_match")
def nms_match(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Return every row, grouped under the kept box that suppresses it, and the groups' sizes.

    `boxes` and `scores` are as in `nms`, but an IoU that equals `threshold` suppresses too.

    Returns:
        int64 `[boxes]` and `[kept]`. The groups, and the rows within each, come best first.
    """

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
    """Return the rows that `nms` would keep, for rotated boxes `[boxes, 5]`.

    A box is (cx, cy, w, h, radians), and its angle turns from +x towards +y.
    """
    return _polygon_nms(shapes.ROTATED, boxes, scores, labels, threshold)


@backend.kernel("nms_quadri")
def nms_quadri(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> Tensor:
    """Return the rows that `nms` would keep, for quadrilaterals `[boxes, 8]` of corners (x, y)."""
    return _polygon_nms(shapes.QUADRILATERAL, boxes, scores, labels, threshold)


_CANDIDATES_ON_A_CPU, _CANDIDATES_ON_AN_ACCELERATOR = 64, 1024
_ROUNDS_BETWEEN_WAITS = 8


@backend.kernel("soft_nms")
def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
    offset: int,
) -> tuple[Tensor, Tensor]:
    """Return the rows whose scores stay at or above `min_score`, and those decayed scores.

    `compat._ops.boxes.nms` states the contract, and calls `threshold` `iou_threshold`.
    """
    corners, start = widen(boxes.detach()), widen(scores.detach())

    def decays(first: Tensor, second: Tensor) -> Tensor:
        iou = upright_overlaps(corners[first, None], corners[second], "iou", offset)
        if method == "gaussian":
            decay = (-iou.nan_to_num(0).square() / sigma).exp()
        else:
            decay = torch.where(iou >= threshold, 1 - iou if method == "linear" else 0, 1.0)
        if labels is not None:
            decay = decay.masked_fill(labels[first, None] != labels[second], 1)
        return decay.to(start.dtype)

    on_a_cpu = boxes.device.type == "cpu"
    candidates = _CANDIDATES_ON_A_CPU if on_a_cpu else _CANDIDATES_ON_AN_ACCELERATOR
    factors, kept = torch.ones_like(start), torch.zeros_like(start, dtype=torch.bool)
    rows = (start >= min_score).nonzero()[:, 0]
    while len(rows):
        count = max(1, min(candidates, pairs_at_once(boxes.device) // len(rows)))
        initial, factor = start[rows], factors[rows]
        waiting, settled = torch.ones_like(kept[rows]), kept[rows]
        for _ in range(min(_ROUNDS_BETWEEN_WAITS, len(rows))):
            now = (initial * factor).clamp(min=torch.finfo(start.dtype).min)
            now = now.masked_fill(~waiting, -torch.inf)
            best = now.sort(descending=True, stable=True).indices[:count]
            decay = decays(rows[best], rows)
            # Decay raises a negative score, so those are settled one at a time.
            blocked = ((decay[:, best] != 1) | (now[best] < 0)).triu(1).any(0)
            chosen = waiting[best] & ~blocked
            settled[best] |= chosen
            waiting = waiting & ~settled
            decay = decay.masked_fill(~chosen[:, None], 1).prod(0)
            factor = torch.where(waiting, factor * decay, factor)
            waiting = waiting & (initial * factor >= min_score)
        factors[rows], kept[rows] = factor, settled
        rows = rows[waiting]

    keep = kept.nonzero()[:, 0]
    keep = keep[(start * factors)[keep].sort(descending=True, stable=True).indices]
    return keep, (widen(scores)[keep] * factors[keep]).to(scores.dtype)
