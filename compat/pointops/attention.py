"""The two steps of attention over a list of pairs of points."""

from torch import Tensor

from compat._ops.points.neighbours import fuse_pairs, relate_pairs

__all__ = [
    "AttentionFusionStep",
    "AttentionRelationStep",
    "attention_fusion_step",
    "attention_relation_step",
]


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """Return for each pair the sum of `query * key * weight` over the channels.

    Args:
        query: `[points, groups, channels]`.
        key: `[points, groups, channels]`.
        weight: `[channels]`. Unlike the original's, it gets its gradient.
        index_target: Each pair's row of `query`, `[pairs]`.
        index_refer: Each pair's row of `key`, `[pairs]`.

    Returns:
        `[pairs, groups]` in float32, or in float64 for float64.
    """
    return relate_pairs(query, key, weight, index_target, index_refer)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """Return for each point the weighted sum of the values of the pairs whose target it is.

    Args:
        weight: `[pairs, groups]`.
        value: `[points, groups, channels]`.
        index_target: Each pair's row of the result, `[pairs]`.
        index_refer: Each pair's row of `value`, `[pairs]`.

    Returns:
        `[points, groups, channels]` in float32, or in float64 for float64.
    """
    return fuse_pairs(weight, value, index_target, index_refer)


class AttentionRelationStep:
    """The autograd-style class whose `apply` is `attention_relation_step`."""

    apply = staticmethod(attention_relation_step)


class AttentionFusionStep:
    """The autograd-style class whose `apply` is `attention_fusion_step`."""

    apply = staticmethod(attention_fusion_step)
