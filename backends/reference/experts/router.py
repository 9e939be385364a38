"""A router's scores, its choice of experts and its balancing loss."""

import math

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends.reference import backend

_EPSILON = 1e-20


@backend.kernel("moe_route")
def route(
    logits: Tensor,
    bias: AtLeastFloat32 | None,
    score: str,
    topk: int,
    pre_softmax: bool,
    groups: int,
    chosen_groups: int,
    factor: float,
) -> tuple[Tensor, Tensor]:
    """Return each token's probabilities, and its `topk` experts. A tie goes to the first expert.

    Args:
        logits: `[tokens, experts]`.
        bias: `[experts]` or `None`. It is added to the scores for the choice alone.
        score: "softmax", "sigmoid" or "sqrtsoftplus". Several of the last two are scaled to add up
            to 1.
        topk: How many experts a token takes.
        pre_softmax: Whether the softmax is over all experts, and not over the chosen ones.
        groups: Into how many equal groups the experts fall.
        chosen_groups: From how many groups a token may choose. They are ranked by the sum of
            their best `topk // chosen_groups` scores.
        factor: What the probabilities are multiplied by.

    Returns:
        The probabilities, `[tokens, experts]` in the logits' dtype and 0 where not chosen, and the
            experts as int64 `[tokens, topk]`, best first.
    """
    is_late = score == "softmax" and not pre_softmax
    scores = widen(logits) if is_late else _scores(logits, score)
    ranked = scores.detach() if bias is None else scores.detach() + bias.detach()
    if chosen_groups < groups:
        ranked = _within_the_best_groups(ranked, topk, groups, chosen_groups)
    experts = _best(ranked, topk)
    chosen = scores.gather(1, experts)
    if is_late:
        chosen = chosen.softmax(1)
    elif score != "softmax" and topk > 1:
        chosen = _normalised(chosen)
    probs = torch.zeros_like(logits).scatter(1, experts, (chosen * factor).to(logits.dtype))
    return probs, experts


@backend.kernel("moe_scores")
def scores_and_best(logits: Tensor, score: str, topk: int) -> tuple[Tensor, Tensor]:
    """Return scores that add up to 1 for each token, in at least float32, and the `topk` best.

    The arguments and the shapes are those of `moe_route`.
    """
    scores = _scores(logits, score)
    scores = scores if score == "softmax" else _normalised(scores)
    return scores, _best(scores.detach(), topk)


@backend.kernel("moe_balance_loss")
def balance_loss(probs: Tensor, shares: AtLeastFloat32) -> Tensor:
    """Return the sum of `probs`, `[tokens, experts]`, times `shares`, `[experts]`, as `[]`."""
    return (widen(probs).sum(0) * shares).sum().to(probs.dtype)


def _scores(logits: Tensor, score: str) -> Tensor:
    wide = widen(logits)
    if score == "sqrtsoftplus":
        # The root of a softplus that has underflowed would have an infinite slope.
        softplus = -torch.nn.functional.logsigmoid(-wide)
        return softplus.clamp(min=torch.finfo(wide.dtype).tiny).sqrt()
    return wide.softmax(1) if score == "softmax" else wide.sigmoid()


def _normalised(scores: Tensor) -> Tensor:
    return scores / (scores.sum(1, keepdim=True) + _EPSILON)


def _best(scores: Tensor, count: int) -> Tensor:
    """`topk` would break ties in another way on each device, and 16-bit logits often tie."""
    return scores.argsort(dim=1, descending=True, stable=True)[:, :count].contiguous()


def _within_the_best_groups(scores: Tensor, topk: int, groups: int, chosen_groups: int) -> Tensor:
    grouped = scores.unflatten(1, (groups, scores.shape[1] // groups))
    merits = grouped.topk(topk // chosen_groups).values.sum(2)
    is_out = torch.ones_like(merits).scatter_(1, _best(merits, chosen_groups), 0).bool()
    allowed: Tensor = grouped.masked_fill(is_out[..., None], -math.inf)
    return allowed.flatten(1)
