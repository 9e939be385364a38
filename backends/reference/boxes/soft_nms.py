"""Soft NMS, settling many boxes in each round.

Scores only fall. So a box that no better waiting box decays has its final score, whatever happens
elsewhere, and all such boxes can decay their neighbours at once.
"""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.boxes.shapes import pairs_at_once, upright_overlaps
from compat.backends.reference import backend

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
