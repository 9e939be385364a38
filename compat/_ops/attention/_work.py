"""The multiply-adds of dot-product attention, by the rule that torch has for its fused kernels.

Every query meets every key of its sequence, whatever a mask or a window hides, and backward works
out the scores again.
"""

import operator

from torch import Tensor

from compat._base.custom_ops import holds_values
from compat.backends._shared.attention.sequences import sequences_of
from compat.dispatch import Work


def attention_work(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
) -> Work:
    """Return the work of `attention`."""
    lengths = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    batch, queries, heads, depth = q.shape
    pairs = batch * queries * k.shape[1]
    if any(table is not None for table in lengths) and holds_values(*lengths):
        sequences = sequences_of(q, k, *lengths)
        pairs = sum(map(operator.mul, sequences.queries.lengths, sequences.keys.lengths))
    scores, value_depth = heads * pairs, v.shape[3]
    return Work(scores * (depth + value_depth), scores * (3 * depth + 2 * value_depth))


def attention_backward_work(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
) -> Work:
    """Return the work of `attention_backward`."""
    return Work(attention_work(q, k, v, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k).backward)
