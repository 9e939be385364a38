"""Chooses each token's experts, and measures how evenly the experts are used."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen, working_dtype
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_same_device,
    check_shape,
)
from compat.dispatch import Draw, Form, Op

_SCORES = ("softmax", "sigmoid", "sqrtsoftplus")
_EACH_TOKEN = "-> [tokens Experts] [tokens Chosen]"


def _route_sample(
    score: str, topk: int, pre_softmax: bool, groups: tuple[int | None, int | None], biased: bool
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        bias = draw.floats(draw.raw_normal(12) / 4, torch.float32, grad=False) if biased else None
        return draw.normal(12, 9).T, bias, score, topk, pre_softmax, *groups, 2.5

    return make


_route = Op[tuple[Tensor, Tensor]](
    "moe_route",
    Form(f"logits[tokens Experts] bias[Experts] {_EACH_TOKEN}", cut="tokens", picks=True),
)
_scores = Op[tuple[Tensor, Tensor]](
    "moe_scores", Form(f"logits[tokens Experts] {_EACH_TOKEN}", cut="tokens", picks=True)
)
_loss = Op[Tensor]("moe_balance_loss", Form("probs[tokens experts] shares[experts] -> []"))


@_route.define(
    {
        "softmax": _route_sample("softmax", 3, False, (None, None), False),
        "pre_softmax": _route_sample("softmax", 1, True, (None, None), False),
        "sigmoid_groups": _route_sample("sigmoid", 4, False, (4, 2), True),
        "sqrtsoftplus": _route_sample("sqrtsoftplus", 2, False, (None, None), True),
    }
)
def route(
    logits: Tensor,
    bias: Tensor | None,
    score: str,
    topk: int,
    pre_softmax: bool,
    groups: int | None,
    chosen_groups: int | None,
    factor: float | None,
) -> tuple[Tensor, Tensor]:
    """Return the probabilities, `[..., experts]`, and the chosen experts, `[..., topk]`.

    The kernel's arguments are these. Without `chosen_groups` there are no groups.
    """
    rows, topk = _checked(logits, score, topk)
    if bias is not None:
        check_choice("score_function, with an expert_bias,", score, _SCORES[1:])
        check_floats("expert_bias", bias, rows.shape[1])
        check_same_device(logits=logits, expert_bias=bias)
        bias = bias.detach().to(working_dtype(logits.dtype))
    grouping = _grouping(rows.shape[1], topk, groups, chosen_groups)
    factor = 1.0 if factor is None else float(factor)
    probs, experts = _route.dispatch(rows, bias, score, topk, bool(pre_softmax), *grouping, factor)
    return probs.view(logits.shape), experts.view(*logits.shape[:-1], topk)


def _scores_sample(score: str, draw: Draw) -> tuple[Any, ...]:
    return draw.normal(7, 5), score, 2


@_scores.define({score: partial(_scores_sample, score) for score in _SCORES})
def scores_and_best(logits: Tensor, score: str, topk: int) -> tuple[Tensor, Tensor]:
    """Return scores that add up to 1, `[..., experts]`, and the best experts, `[..., topk]`."""
    rows, topk = _checked(logits, score, topk)
    scores, experts = _scores.dispatch(rows, score, topk)
    return scores.view(logits.shape), experts.view(*logits.shape[:-1], topk)


@_loss.define(
    {
        "plain": lambda draw: (
            draw.floats(draw.raw_normal(9, 5).abs()),
            draw.integers(9, 5),
            9,
            5,
            2,
            0.1,
        ),
        "sequences": lambda draw: (draw.normal(6, 8), draw.integers(6, 8), 6, 4, 1, 1.0),
    }
)
def balance_loss(
    probs: Tensor, counts: Tensor, tokens: int | Tensor, experts: int, topk: int, coeff: float
) -> Tensor:
    """Return `coeff * experts / (topk * tokens**2)` times the sum of `probs * counts`, as `[]`.

    `probs` is `[rows, columns]` and `counts` is `[columns]`. Only `probs` gets a gradient.
    """
    check_floats("probs", probs, "tokens", "experts")
    check_shape("tokens_per_expert", counts, probs.shape[1])
    check_same_device(probs=probs, tokens_per_expert=counts)
    if probs.shape[1] % whole_number("num_experts", experts):
        raise ValueError(
            f"num_experts, {experts}, must divide the {probs.shape[1]} columns of probs"
        )
    wide = working_dtype(probs.dtype)
    if isinstance(tokens, Tensor):
        if tokens.numel() != 1:
            raise ValueError(f"total_num_tokens must be one number, not {list(tokens.shape)}")
        tokens = tokens.detach().reshape(()).to(wide)
    else:
        tokens = whole_number("total_num_tokens", tokens, most=2**63 - 1)
    factor = coeff * experts / whole_number("topk", topk) / tokens**2
    return _loss.dispatch(probs, counts.detach().to(wide) * factor)


def as_mask(experts: Tensor, count: int, packed: bool) -> Tensor:
    """Return the chosen `experts`, `[..., topk]`, as bool `[..., count]`.

    A `packed` mask is uint8, with expert `e` in bit `e % 8` of byte `e // 8`.
    """
    width = count + -count % 8 if packed else count
    ones = experts.new_zeros(*experts.shape[:-1], width, dtype=torch.float32).scatter_(
        -1, experts, 1
    )
    if not packed:
        return ones.bool()
    bits = 2 ** torch.arange(8, dtype=torch.int32, device=experts.device)
    in_bytes: Tensor = ones.unflatten(-1, (width // 8, 8))
    return (in_bytes * bits).sum(-1).to(torch.uint8)


def write_indices(buffer: Tensor, experts: Tensor, count: int) -> Tensor:
    """Copy the chosen `experts`, of `count` in all, into the caller's `buffer`, and return it."""
    check_shape("topk_indices", buffer, *experts.shape)
    check_choice("the dtype of topk_indices", buffer.dtype, (torch.int16, torch.int32, torch.int64))
    check_same_device(logits=experts, topk_indices=buffer)
    whole_number(
        f"with {buffer.dtype}, the last expert", count - 1, 0, torch.iinfo(buffer.dtype).max
    )
    return buffer.copy_(experts)


def count_margins(
    logits: Tensor, bias: Tensor, topk: int, histogram: Tensor, bounds: Tensor
) -> None:
    """Count, for quantile balancing, the bias with which each expert would just be chosen.

    That is a token's best biased score among the experts that it left out, less the expert's plain
    sigmoid. `histogram` is int32 `[experts, bins]`, and its end bins take what is outside `bounds`.
    """
    rows, _ = _checked(logits.detach(), "sigmoid", topk)
    experts = rows.shape[1]
    whole_number("topk, with quantile balancing,", topk, most=experts - 1)
    check_shape("qb_histogram", histogram, experts, "bins")
    check_choice("the dtype of qb_histogram", histogram.dtype, [torch.int32])
    bins = whole_number("the number of qb_histogram's bins", histogram.shape[1])
    check_floats("qb_bin_bounds", bounds, 2)
    check_same_device(logits=logits, qb_histogram=histogram, qb_bin_bounds=bounds)
    if bounds.is_cpu and not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise ValueError(f"qb_bin_bounds must be finite and rise, but are {bounds.tolist()}")
    scores, (low, high) = widen(rows).sigmoid(), bounds.detach()
    cutoffs = (scores + bias.detach()).topk(topk + 1).values[:, -1:]
    places = ((cutoffs - scores - low) * (bins / (high - low))).nan_to_num(0).clamp(0, bins - 1)
    cells = (places.long() + bins * torch.arange(experts, device=rows.device)).flatten()
    ones = histogram.new_ones(len(cells))
    histogram += ones.new_zeros(experts * bins).index_add_(0, cells, ones).view(experts, bins)


def _checked(logits: Tensor, score: str, topk: int) -> tuple[Tensor, int]:
    """Return the logits as `[tokens, experts]`, and `topk`, once they are known to be valid."""
    check_floating("logits", logits)
    check_choice("score_function", score, _SCORES)
    if not logits.dim():
        raise ValueError("logits must have an axis of experts, but is a scalar")
    rows = logits.reshape(math.prod(logits.shape[:-1]), logits.shape[-1])
    return rows, whole_number("topk", topk, most=rows.shape[1])


def _grouping(experts: int, topk: int, groups: int | None, chosen: int | None) -> tuple[int, int]:
    if chosen is None or chosen <= 0:
        return 1, 1
    groups = whole_number("num_groups", groups)
    chosen = whole_number("group_topk", chosen, most=min(groups, topk))
    if experts % groups or topk > chosen * (experts // groups):
        raise ValueError(
            f"num_groups, {groups}, must divide the {experts} experts, and group_topk, {chosen}, "
            f"of those groups must hold topk, {topk}, of them"
        )
    return groups, chosen
