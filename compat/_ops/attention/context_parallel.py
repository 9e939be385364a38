"""Attention over sequences whose tokens are shared among ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch import Tensor

from compat._base.named_tuples import replaced
from compat._base.padding import pad
from compat._base.precision import working_dtype
from compat._ops._checks.tensors import check_broadcasts
from compat._ops.attention import scores
from compat._ops.attention._rank_parts import TOKENS, Part, gathered_parts
from compat._ops.attention._ring import Ring
from compat._ops.attention.dot_product import attention
from compat._ops.attention.lengths import starts_of, table_of
from compat._ops.attention.shares import Shares, sequence_order
from compat._ops.transformer import collectives
from compat._ops.transformer.collectives import Group, group_size, rank_in

Options = dict[str, Any]


class Ranks(NamedTuple):
    """The ranks that share the tokens. A rank's place counts fastest along `of_heads`.

    Attributes:
        of_heads: A group that trades its tokens for heads before attention, and back after it.
        of_keys: A group within which the keys travel.
        gathers: Whether they are gathered at once, instead of going round a ring.
    """

    of_heads: Group | None = None
    of_keys: Group | None = None
    gathers: bool = False

    @property
    def groups(self) -> list[Group]:
        """Those of the two groups that there are."""
        return [group for group in (self.of_heads, self.of_keys) if group is not None]

    @property
    def size(self) -> int:
        """The number of ranks."""
        return math.prod(map(group_size, self.groups))

    @property
    def rank(self) -> int:
        """This rank's place among them."""
        place = 0
        for group in reversed(self.groups):
            place = place * group_size(group) + rank_in(group)
        return place


class Context(NamedTuple):
    """How the queries and keys of one call are shared, and among whom.

    Its methods take this rank's tensors and `attention`'s options, without those for lengths and
    masks. A bias has a row for each of this rank's queries, and a column for every key. An option
    that is learnt gets this rank's part of its gradient.
    """

    queries: Shares
    keys: Shares
    ranks: Ranks

    def attention(self, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
        """Return attention of this rank's queries over the keys of all ranks."""
        self._check(q, options)
        spare = q.shape[TOKENS] - self.queries.rows
        out = self._by_any_way(*self._without_spare_rows(q, k, v), options)
        return _with_zero_rows(out, spare) if spare else out

    @torch.no_grad()
    def largest_scores(self, q: Tensor, k: Tensor, **options: Any) -> Tensor:
        """Return each head's largest score on any rank, `[heads]`."""
        q, k, _ = self._without_spare_rows(q, k, k)
        q, k = _with_zero_rows(q, 1), self._gathered(k)
        largest = q.new_full(q.shape[-2:-1], -math.inf, dtype=working_dtype(q.dtype))
        for part, own in self._parts(q, options):
            real = (part.rows < self.queries.rows)[None]
            found = scores.largest_scores(part.queries_of(q), part.keys_of(k), real, **own)
            largest = largest.maximum(found)
        for group in self.ranks.groups:
            largest = collectives.maximum_over(largest, group)
        return largest

    def _check(self, q: Tensor, options: Options) -> None:
        counts = len(self.queries.slots), len(self.keys.slots)
        if counts[0] != counts[1]:
            raise ValueError(f"there are {counts[0]} sequences of queries, but {counts[1]} of keys")
        if _reach(options) is not None and self.queries.lengths != self.keys.lengths:
            raise ValueError(
                "under context parallelism, a causal mask, a window and ALiBi need as many "
                "queries as keys in each sequence"
            )
        if (bias := options["bias"]) is not None:
            if q.dim() == 3:
                raise ValueError("under context parallelism, packed sequences take no bias")
            batch, queries, heads, _ = q.shape
            check_broadcasts("the bias", bias, (batch, heads, queries, self.keys.slots[0]))

    def _without_spare_rows(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        k, v = (x.narrow(TOKENS, 0, self.keys.rows) for x in (k, v))
        return q.narrow(TOKENS, 0, self.queries.rows), k, v

    def _by_any_way(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        ranks = self.ranks
        if ranks.size == 1:
            return self._on_one_rank(q, k, v, options)
        # Both other ways need two chunks of each sequence, and neither passes a bias on.
        if self.queries.balanced and options["bias"] is None:
            if ranks.of_heads is not None:
                return self._by_heads(q, k, v, options)
            is_plain = options["alibi_slopes"] is None and options["sinks"] is None
            if not ranks.gathers and is_plain and options["window"] in ((-1, -1), (-1, 0)):
                numbers = (options[name] for name in ("scale", "softcap", "dropout"))
                causal = options["window"] == (-1, 0)
                ring = Ring(self.queries, self.keys, ranks.of_keys, causal, *numbers)
                return ring.attention(q, k, v)
        # Backward gathers again, or each layer would keep the keys of all ranks.
        call = partial(self._by_gathering, options=options)
        out: Tensor = torch.utils.checkpoint.checkpoint(call, q, k, v, use_reentrant=False)
        return out

    def _on_one_rank(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        lengths: Options = {}
        if q.dim() == 3:
            for side, shares in (("q", self.queries), ("k", self.keys)):
                lengths[f"cu_seqlens_{side}"] = starts_of(shares.slots, q.device)
                if shares.lengths != shares.slots:
                    lengths[f"seqused_{side}"] = table_of(shares.lengths, q.device)
        return attention(q, k, v, **options, **lengths)[0]

    def _by_heads(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        """Attend with a few heads to the group's tokens, which are the share of one larger rank."""
        group = self.ranks.of_heads
        size, place = group_size(group), rank_in(group)
        collectives.share_of("the number of the keys' heads", k.shape[-2], size)
        first = self.ranks.rank - place
        of_queries, back = sequence_order(self.queries, range(first, first + size), q.device)
        of_keys, _ = sequence_order(self.keys, range(first, first + size), q.device)
        q, k, v = (
            _traded(x, -2, TOKENS, group).index_select(TOKENS, order)
            for x, order in ((q, of_queries), (k, of_keys), (v, of_keys))
        )
        own = {
            name: table.chunk(size, -1)[place]
            for name in ("alibi_slopes", "sinks")
            if (table := options[name]) is not None
        }
        queries, keys = (replace(x, ranks=x.ranks // size) for x in (self.queries, self.keys))
        rest = Context(queries, keys, replaced(self.ranks, of_heads=None))
        out = rest._by_any_way(q, k, v, {**options, **own})
        return _traded(out.index_select(TOKENS, back), TOKENS, -2, group)

    def _by_gathering(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        # One exchange serves both, so that all ranks meet in the same order in backward too.
        k, v = self._gathered(torch.cat([k, v], -1)).split([k.shape[-1], v.shape[-1]], -1)
        q = _with_zero_rows(q, 1)
        out = q.new_zeros(*q.shape[:-1], v.shape[-1])
        for part, own in self._parts(q, options):
            new, _ = attention(part.queries_of(q), part.keys_of(k), part.keys_of(v), **own)
            out = out.index_add(TOKENS, part.rows, new)
        return out.narrow(TOKENS, 0, self.queries.rows)

    def _gathered(self, x: Tensor) -> Tensor:
        """Return all ranks' keys or values, in their sequences' order."""
        x = x.movedim(TOKENS, 0)
        for group in self.ranks.groups:
            x = collectives.all_gather(x, group)
        order, _ = sequence_order(self.keys, range(self.keys.ranks), x.device)
        return x.movedim(0, TOKENS).index_select(TOKENS, order)

    def _parts(self, q: Tensor, options: Options) -> Iterator[tuple[Part, Options]]:
        """Yield the calls over gathered keys, each with its options."""
        sides = self.queries, self.keys
        for part in gathered_parts(*sides, self.ranks.rank, _reach(options), q.device):
            bias = options["bias"]
            if bias is not None:
                bias = torch.atleast_2d(bias)[..., : part.keys[0]]
                if bias.shape[-2] > 1:
                    bias = bias.index_select(-2, part.rows.clamp(max=self.queries.rows - 1))
            yield part, {**options, **part.lengths(q), "bias": bias, "bottom_right": True}


def _reach(options: Options) -> int | None:
    """Return how far a query sees past its own place, or `None` if its place does not matter."""
    left, right = options["window"]
    return None if (left, right) == (-1, -1) and options["alibi_slopes"] is None else right


def _with_zero_rows(x: Tensor, count: int) -> Tensor:
    return pad(x, (0, 0, 0, 0, 0, count))


def _traded(x: Tensor, cut: int, joined: int, group: Group) -> Tensor:
    """Give each rank its part of the axis `cut`, and join what all give us along `joined`."""
    size = group_size(group)
    parts = x.unflatten(cut, (size, x.shape[cut] // size)).movedim(cut - 1, 0)
    return collectives.all_to_all(parts, group).movedim(0, joined - 1).flatten(joined - 1, joined)
