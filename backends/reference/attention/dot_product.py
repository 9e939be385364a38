"""Scaled dot-product attention, one sequence and one block of its queries at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.precision import AtLeastFloat32, working_dtype
from compat._base.torch_private import Generator
from compat.backends._shared.attention.sequences import Sequences, sequences_of
from compat.backends._shared.attention.shares import share_of_gradients
from compat.backends.reference import backend
from compat.backends.reference.attention._by_blocks import Tensors, by_blocks

_SCORES_IN_A_BLOCK = 2**21


@backend.kernel("attention")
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
    alibi_slopes: AtLeastFloat32 | None,
    softcap: float,
    bias: AtLeastFloat32 | None,
    mask: Tensor | None,
    dropout: float,
    with_lse: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return `[batch, queries, heads, value depth]`, and if asked `[batch, heads, queries]`.

    Packed sequences are a batch of 1. A query sees from `left` keys before its own place to `right`
    keys after it, and -1 sets no bound. `alibi_slopes` has 2 axes, and `bias` and `mask` have 4.
    """
    sequences = sequences_of(q, k, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k)
    seed = int(torch.randint(2**62, (), device=q.device)) if dropout else 0
    settings = _Settings(scale, left, right, bottom_right, softcap, dropout, seed)
    blocks = list(_blocks(settings, sequences, heads=q.shape[2]))
    wide = working_dtype(q.dtype)
    inputs = [x.flatten(0, 1).to(wide) for x in (q, k, v)]
    tables = [None if table is None else table.to(wide) for table in (alibi_slopes, bias)]

    # Each row ends with its log-sum-exp.
    unused = pad(q.new_zeros(v.shape[3], dtype=wide), (0, 1), value=-math.inf)
    rows = by_blocks(blocks, unused.expand(*inputs[0].shape[:2], -1), *inputs, *tables, mask)
    rows = torch.unflatten(rows, 0, q.shape[:2])
    out = rows[..., :-1].to(q.dtype, memory_format=torch.contiguous_format, copy=True)
    return out, rows[..., -1].mT.contiguous() if with_lse else None


class _Settings(NamedTuple):
    scale: float
    left: int
    right: int
    bottom_right: bool
    softcap: float
    dropout: float
    seed: int


class _Block(NamedTuple):
    """Some queries of one sequence and the keys within their reach, counted within the sequence."""

    settings: _Settings
    sequence: int
    queries: range
    keys: range
    first_query_row: int  # Where the sequence starts among all rows.
    first_key_row: int
    shift: int  # The sequence's first query stands at the place of this key.

    @property
    def result_rows(self) -> slice:
        return _rows(self.queries, self.first_query_row)

    def parts_of(self, tensors: Tensors) -> Tensors:
        q, k, v, *tables = tensors
        key_rows = _rows(self.keys, self.first_key_row)
        chosen = (q, self.result_rows), (k, key_rows), (v, key_rows)
        parts = [None if x is None else x[rows] for x, rows in chosen]
        return parts + [None if table is None else self._of_table(table) for table in tables]

    def _of_table(self, table: Tensor) -> Tensor:
        table = table[self.sequence if len(table) > 1 else 0]
        for axis, places in ((1, self.queries), (2, self.keys)):
            if axis < table.dim() and table.shape[axis] > 1:
                table = table.narrow(axis, places.start, len(places))
        return table

    def formula(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        slopes: Tensor | None,
        bias: Tensor | None,
        mask: Tensor | None,
    ) -> Tensor:
        """Return `[queries, heads, value depth + 1]`."""
        scale, left, right, _, softcap, dropout, seed = self.settings
        group = q.shape[1] // k.shape[1]
        k, v = (x[:, :, None].expand(-1, -1, group, -1).flatten(1, 2) for x in (k, v))
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        queries, keys = (
            torch.arange(places.start, places.stop, device=q.device)
            for places in (self.queries, self.keys)
        )
        distances = keys - (queries[:, None] + self.shift)

        scores = scale * q @ k.mT
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        if slopes is not None:
            scores = scores - slopes[:, None, None] * distances.abs()
        if bias is not None:
            scores = scores + bias
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf)
        if left >= 0:
            scores = scores.masked_fill(distances < -left, -math.inf)
        if right >= 0:
            scores = scores.masked_fill(distances > right, -math.inf)

        sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
        scores = scores.masked_fill(sees_nothing, 0)
        weights = scores.softmax(-1).masked_fill(sees_nothing, 0)
        lse = scores.logsumexp(-1, keepdim=True).masked_fill(sees_nothing, -math.inf)
        if dropout:
            generator = Generator(q.device).manual_seed(seed + self.result_rows.start)
            draws = torch.rand(
                weights.shape, generator=generator, dtype=torch.float32, device=q.device
            )
            weights = weights * (draws >= dropout) / (1 - dropout)
        return torch.cat([weights @ v, lse], -1).transpose(0, 1)


def _rows(places: range, first_row: int) -> slice:
    return slice(first_row + places.start, first_row + places.stop)


def _blocks(settings: _Settings, sequences: Sequences, heads: int) -> Iterator[_Block]:
    left, right = settings.left, settings.right
    lengths = zip(sequences.queries.lengths, sequences.keys.lengths, strict=True)
    for place, (queries, keys) in enumerate(lengths):
        first_rows = sequences.queries.starts[place], sequences.keys.starts[place]
        shift = keys - queries if settings.bottom_right else 0
        step = max(_SCORES_IN_A_BLOCK // max(heads * keys, 1), 1)
        for start in range(0, queries, step):
            end = min(start + step, queries)
            low = max(start + shift - left, 0) if left >= 0 else 0
            high = min(end + shift + right, keys) if right >= 0 else keys
            if low < high:
                yield _Block(
                    settings, place, range(start, end), range(low, high), *first_rows, shift
                )


@backend.kernel("attention_backward")
def attention_backward(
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
    alibi_slopes: AtLeastFloat32 | None,
    softcap: float,
    grad: Tensor,
    out: Tensor,
    lse: AtLeastFloat32,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `q`, `k` and `v`, where these keys are some of those behind `out`."""
    settings = scale, left, right, bottom_right, cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    wide = working_dtype(q.dtype)
    with torch.inference_mode(False), torch.enable_grad():
        q, k, v = (x.to(wide, copy=True).requires_grad_() for x in (q, k, v))
        slopes = None if alibi_slopes is None else alibi_slopes.clone()
        own_out, own_lse = attention(q, k, v, *settings, slopes, softcap, None, None, 0, True)
        assert own_lse is not None
        grads = share_of_gradients([q, k, v], own_out, own_lse, grad, out, lse)
    grad_q, grad_k, grad_v = (x.to(out.dtype) for x in grads)
    return grad_q, grad_k, grad_v
