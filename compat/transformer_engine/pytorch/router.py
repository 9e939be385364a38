"""The router of a mixture of experts: its choice of experts, and its balancing loss."""

from enum import IntEnum

from torch import Tensor

from compat._ops._checks.settings import check_choice
from compat._ops.experts import router

__all__ = [
    "RoutingMapFormat",
    "fused_compute_score_for_moe_aux_loss",
    "fused_moe_aux_loss",
    "fused_topk_with_score_function",
    "mark_qb_bin_bounds_validated",
]


class RoutingMapFormat(IntEnum):
    """The forms of a routing map.

    `BYTEMAP` is bool `[..., experts]`. `BITMAP_U8` is uint8 `[..., ceil(experts / 8)]`, with expert
    `e` in bit `e % 8` of byte `e // 8`. Their names in lower case may be given instead.
    """

    BYTEMAP = 0
    BITMAP_U8 = 1


def _is_packed(form: str | int) -> bool:
    check_choice("routing_map_format", form, ("bytemap", "bitmap_u8", *RoutingMapFormat))
    return form in ("bitmap_u8", RoutingMapFormat.BITMAP_U8)


def fused_topk_with_score_function(
    logits: Tensor,
    topk: int,
    use_pre_softmax: bool,
    num_groups: int | None,
    group_topk: int | None,
    scaling_factor: float | None,
    score_function: str,
    expert_bias: Tensor | None,
    routing_map_format: str | int = RoutingMapFormat.BYTEMAP,
    topk_indices: Tensor | None = None,
    qb_histogram: Tensor | None = None,
    qb_bin_bounds: Tensor | None = None,
    qb_histogram_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Choose each token's best experts, and give them probabilities. A tie goes to the first.

    Args:
        logits: `[..., experts]`. They get a gradient through the probabilities.
        topk: How many experts a token takes.
        use_pre_softmax: Whether a softmax is over all experts, and not over the chosen ones.
        num_groups: Into how many equal groups the experts fall.
        group_topk: From how many groups a token may choose, or `None` for no groups. They are
            ranked by the sum of their best `topk // group_topk` scores.
        scaling_factor: What the probabilities are multiplied by.
        score_function: `"softmax"`, `"sigmoid"` or `"sqrtsoftplus"`. With the last two and a `topk`
            over 1, the chosen scores are divided by their sum.
        expert_bias: `[experts]`, which is added to the scores for the choice alone. A softmax takes
            none.
        routing_map_format: A `RoutingMapFormat`.
        topk_indices: An integer buffer `[..., topk]`, which receives the chosen experts, best
            first, and is returned in place of the map.
        qb_histogram: For quantile balancing, int32 `[experts, bins]`. For each token and expert, it
            counts the bias with which that expert would just be chosen.
        qb_bin_bounds: The low and the high end of those bins, `[2]`.
        qb_histogram_mode: `"two_kernel"` or `"fused_atomic"`, which count alike.

    Returns:
        The probabilities, in the shape and dtype of `logits` and 0 where not chosen, and the
            routing map.
    """
    packed = _is_packed(routing_map_format)
    if packed and topk_indices is not None:
        raise ValueError("topk_indices takes the routing map's place, so it cannot be a bitmap")
    settings = topk, use_pre_softmax, num_groups, group_topk, scaling_factor
    probs, experts = router.route(logits, expert_bias, score_function, *settings)
    if any(each is not None for each in (qb_histogram, qb_bin_bounds, qb_histogram_mode)):
        check_choice("qb_histogram_mode", qb_histogram_mode, ("two_kernel", "fused_atomic"))
        if qb_histogram is None or qb_bin_bounds is None or expert_bias is None:
            raise ValueError("quantile balancing needs qb_histogram, qb_bin_bounds and expert_bias")
        if score_function != "sigmoid" or (num_groups, group_topk) != (None, None):
            raise ValueError("quantile balancing needs the score_function sigmoid, and no groups")
        router.count_margins(logits, expert_bias, topk, qb_histogram, qb_bin_bounds)
    if topk_indices is not None:
        return probs, router.write_indices(topk_indices, experts, logits.shape[-1])
    return probs, router.as_mask(experts, logits.shape[-1], packed)


def fused_compute_score_for_moe_aux_loss(
    logits: Tensor,
    topk: int,
    score_function: str,
    routing_map_format: str | int = RoutingMapFormat.BYTEMAP,
) -> tuple[Tensor, Tensor]:
    """Score every expert for the balancing loss, and mark each token's best.

    Args:
        logits: `[..., experts]`. They get a gradient through the scores.
        topk: How many experts to mark.
        score_function: `"softmax"`, `"sigmoid"` or `"sqrtsoftplus"`.
        routing_map_format: A `RoutingMapFormat`.

    Returns:
        The routing map, and the scores, float32 `[..., experts]`, which add up to 1 for each token.
    """
    packed = _is_packed(routing_map_format)
    scores, experts = router.scores_and_best(logits, score_function, topk)
    return router.as_mask(experts, logits.shape[-1], packed), scores


def fused_moe_aux_loss(
    probs: Tensor,
    tokens_per_expert: Tensor,
    total_num_tokens: int | Tensor,
    num_experts: int,
    topk: int,
    coeff: float,
) -> Tensor:
    """Return the Switch Transformer's balancing loss, as a scalar in the dtype of `probs`.

    It is `coeff * num_experts / (topk * total_num_tokens**2) * (probs * tokens_per_expert).sum()`.

    Args:
        probs: The scores, `[tokens, columns]`. `columns` is `num_experts`, or a multiple of it for
            a loss on each sequence. They get a gradient.
        tokens_per_expert: How many tokens chose each column, `[columns]`.
        total_num_tokens: The number of tokens over which those were counted.
        num_experts: The number of experts.
        topk: How many experts a token takes.
        coeff: The loss's weight.
    """
    return router.balance_loss(probs, tokens_per_expert, total_num_tokens, num_experts, topk, coeff)


def mark_qb_bin_bounds_validated(bin_bounds: Tensor) -> None:
    """Do nothing, since compat never waits for an accelerator to check the bounds.

    Args:
        bin_bounds: The `qb_bin_bounds`, `[2]`.
    """
