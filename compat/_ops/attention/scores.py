"""What layers add to attention's scores, and what they measure of them."""

import math
from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import moved_axis
from compat._base.precision import widen, working_dtype
from compat._ops._checks.tensors import check_floats
from compat._ops.attention.dot_product import attention

# A power of 2, so that scaling by it rounds nothing.
_SHARPNESS = 2.0**24


def standard_alibi_slopes(heads: int, q: Tensor) -> Tensor:
    """Return ALiBi's usual slopes `[heads]`, on the device of `q` and in its working dtype.

    For a power of 2 they fall geometrically to 1/256. Further heads lie between those.
    """
    whole = 2 ** math.floor(math.log2(heads))
    places = torch.arange(heads, dtype=working_dtype(q.dtype), device=q.device)
    steps = torch.where(places < whole, places + 1, places - whole + 0.5)
    return torch.pow(2, -8 / whole * steps)


def scaled_bias(bias: Tensor, scale: float) -> Tensor:
    """Return `bias * scale` in at least float32."""
    return widen(bias) * scale


@torch.no_grad()
def largest_scores(
    q: Tensor,
    k: Tensor,
    real: Tensor | None,
    scale: float,
    softcap: float,
    bias: Tensor | None,
    alibi_slopes: Tensor | None,
    **visible: Any,
) -> Tensor:
    """Return each head's largest score, `[heads]`, with no gradient.

    The log-sum-exp of scores that are multiplied by a large number, over that number, exceeds their
    maximum by at most 6e-8 times the logarithm of the number of keys. So no score is ever stored.
    `real`, `[batch, queries]`, leaves out the queries where it is false. The other arguments are
    those of `attention`.
    """
    _, lse = attention(
        q,
        k,
        torch.zeros_like(k),
        scale * _SHARPNESS,
        softcap=softcap * _SHARPNESS,
        bias=None if bias is None else scaled_bias(bias, _SHARPNESS),
        alibi_slopes=None if alibi_slopes is None else scaled_bias(alibi_slopes, _SHARPNESS),
        with_lse=True,
        **visible,
    )
    if real is not None:
        lse = lse.where(real[:, None], -math.inf)
    by_head = moved_axis(lse, -2, 0).flatten(1)
    return torch.nn.functional.pad(by_head, (1, 0), value=-math.inf).amax(1) / _SHARPNESS


def with_value_scores(
    q: Tensor, k: Tensor, v: Tensor, qv: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return queries, keys and values whose dot products are `q · k + qv · v`, if `qv` is given."""
    if qv is None:
        return q, k, v
    check_floats("qv", qv, *q.shape[:-1], v.shape[-1])
    return torch.cat([q, qv], -1), torch.cat([k, v], -1), v
