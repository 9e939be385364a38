"""Ring attention: the keys and values go round the ranks, so that none holds them all."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.precision import working_dtype
from compat._ops.attention import parts
from compat._ops.attention._rank_parts import TOKENS, Part, ring_part
from compat._ops.attention.dot_product import attention
from compat._ops.attention.dropout import drops_anything, random_state
from compat._ops.attention.shares import Shares
from compat._ops.transformer.collectives import Group, pass_on, rank_in


class Ring(NamedTuple):
    """The settings of one call, whose mask is causal or hides nothing."""

    queries: Shares
    keys: Shares
    group: Group
    causal: bool
    scale: float | None
    softcap: float
    dropout: float

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Return attention of this rank's queries over the keys of all ranks."""
        out: Tensor = _RingAttention.apply(q, k, v, self)  # type: ignore[no-untyped-call]
        return out

    def steps(self, k: Tensor, v: Tensor) -> Iterator[tuple[Part, Tensor, Tensor, dict[str, Any]]]:
        """Yield each rank's keys and values in turn, while the next are on their way."""
        rank, ranks = rank_in(self.group), self.keys.ranks
        for step in range(ranks):
            arrival = pass_on([k, v], self.group) if step < ranks - 1 else None
            source = (rank - step) % ranks
            part = ring_part(self.queries, self.keys, rank, source, self.causal, k.device)
            options = {"causal": self.causal and source == rank, **part.lengths(k)}
            options.update(scale=self.scale, softcap=self.softcap)
            yield part, part.keys_of(k), part.keys_of(v), options
            if arrival is not None:
                k, v = arrival()


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, ring: Ring) -> Tensor:
        out = q.new_zeros(*q.shape[:-1], v.shape[-1], dtype=working_dtype(q.dtype))
        floor = torch.finfo(out.dtype).min  # Two minus infinities would make NaN.
        lse = out.new_full((*q.shape[:-1], 1), floor)
        ctx.ring, ctx.states = ring, []
        for part, keys, values, options in ring.steps(k, v):
            ctx.states.append(random_state(q.device) if drops_anything(ring.dropout) else None)
            new, new_lse = attention(
                part.queries_of(q), keys, values, dropout=ring.dropout, with_lse=True, **options
            )
            # This is `parts.merged` for two, with under half of its passes over the results.
            old_lse, new_lse = part.queries_of(lse), new_lse.mT[..., None]
            both = part.queries_of(out).lerp_(new.to(out.dtype), (new_lse - old_lse).sigmoid())
            out.index_copy_(TOKENS, part.rows, both)
            lse.index_copy_(TOKENS, part.rows, torch.logaddexp(old_lse, new_lse))
        out, lse = out.to(q.dtype), lse.masked_fill(lse == floor, -math.inf)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out, lse = ctx.saved_tensors
        ring: Ring = ctx.ring
        grad_q, *zeros = (x.new_zeros(x.shape, dtype=lse.dtype) for x in (q, k, v))

        def arrival() -> Sequence[Tensor]:
            return zeros

        # The keys' gradients follow them a step behind, and one more step brings them home.
        for (part, keys, values, options), state in zip(ring.steps(k, v), ctx.states, strict=True):
            incoming, queries, results, sums = map(part.queries_of, (grad, q, out, lse))
            whole = results, sums[..., 0].mT
            of_queries, *of_keys = parts.gradients(
                incoming, queries, keys, values, *whole, ring.dropout, state, **options
            )
            grad_q.index_add_(TOKENS, part.rows, of_queries.to(grad_q.dtype))
            totals = arrival()
            for total, share in zip(totals, of_keys, strict=True):
                part.keys_of(total).add_(share)
            arrival = pass_on(totals, ring.group)
        return *(x.to(q.dtype) for x in (grad_q, *arrival())), None
