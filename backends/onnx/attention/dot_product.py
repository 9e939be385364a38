"""Dot-product attention as two products and a softmax, over a table of every score."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    constant,
    fixed,
    full,
    given,
    op,
    run_all,
    where,
)


class _Tokens(NamedTuple):
    """The sequence of each query or key, its place there, and that sequence's length."""

    sequences: Value
    places: Value
    lengths: Value  # With one more sequence, of no length, for packed rows past the last.

    def is_used(self) -> Value:
        return self.places < self.lengths.take(self.sequences)


def _tokens(x: Value, starts: Tensor | None, used: Tensor | None) -> _Tokens:
    """Describe the rows of `x` by values that broadcast to `[batch, rows]`."""
    rows = arange(x.size(1))[None]
    if starts is None:
        sequences, places, slots = arange(x.size(0))[:, None], rows, full(x.size(1), x.size(0))
    else:
        bounds = given(starts).long()
        sequences = (rows[..., None] >= bounds[1:]).long().sum(2)
        places, slots = rows - bounds.take(sequences), bounds[1:] - bounds[:-1]
    lengths = slots if used is None else given(used).long()
    return _Tokens(sequences, places, concat([lengths, constant([0])]))


@backend.kernel(
    "attention",
    limits=[
        Limit("no dropout", lambda dropout: not dropout),
        Limit(
            "no bias or mask on packed sequences",
            lambda cu_seqlens_q, bias, mask: cu_seqlens_q is None or bias is mask is None,
        ),
    ],
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    left: int,
    right: int,
    bottom_right: bool,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    alibi_slopes: Tensor | None,
    softcap: float,
    bias: Tensor | None,
    mask: Tensor | None,
    dropout: float,
    with_lse: bool,
) -> tuple[Tensor, Tensor | None]:
    queries, keys, values = given(q), given(k), given(v)
    ours, theirs = _tokens(queries, cu_seqlens_q, seqused_q), _tokens(keys, cu_seqlens_k, seqused_k)
    seen = [] if mask is None else [given(mask)]
    if not (cu_seqlens_q is seqused_q is seqused_k is None):
        values = where(theirs.is_used()[..., None, None], values, 0.0)  # Padding may hold NaN.
        together = ours.sequences[..., None].eq(theirs.sequences[:, None])
        seen.append((together & ours.is_used()[..., None] & theirs.is_used()[:, None])[:, None])
    fixed(q.shape[3])  # The default scale was worked out from it.
    heads, key_heads = fixed(q.shape[2]), fixed(k.shape[2])
    if heads != key_heads:
        keys, values = (x.take(arange(heads) // (heads // key_heads), 2) for x in (keys, values))

    scores = (queries.permute(0, 2, 1, 3) * scale) @ keys.permute(0, 2, 3, 1)
    if softcap:
        scores = op("Tanh", scores / softcap) * softcap
    places = ours.places
    if bottom_right:
        places = places + (theirs.lengths - ours.lengths).take(ours.sequences)
    ahead = (theirs.places[:, None] - places[..., None])[:, None]
    if alibi_slopes is not None:
        slopes = given(alibi_slopes)
        own = slopes.take(ours.sequences.clamp(most=slopes.size(0) - 1)).permute(0, 2, 1)
        scores = scores - own[..., None] * op("Abs", ahead).float()
    scores = scores if bias is None else scores + given(bias)
    for is_seen in seen + [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0):
        scores = where(is_seen, scores, -math.inf)

    largest = scores.amax(3, keep=True)
    is_blind = largest < torch.finfo(torch.float32).min
    weights = op("Softmax", scores, axis=3)
    out = where(is_blind, 0.0, weights @ values.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
    results = [Result(out, (*q.shape[:3], v.shape[3]), q.dtype)]
    if with_lse:
        lse = largest + op("Log", op("Exp", scores - largest).sum(3, keep=True))
        shape = q.shape[0], heads, q.shape[1]
        results.append(Result(where(is_blind, -math.inf, lse)[..., 0], shape))
    tensors = run_all(*results)
    return tensors[0], tensors[1] if with_lse else None
