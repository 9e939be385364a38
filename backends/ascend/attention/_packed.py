"""Attention on sequences of many lengths, end to end in the vendor's packed layout."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.engine import Engine, Results, Three
from compat.backends._shared.attention.packing import Packing, packing_of
from compat.backends._shared.attention.sequences import Numbers, Sequences, Side
from compat.backends.ascend.attention import _launches
from compat.backends.ascend.attention._launches import Launch, Launcher, Options

_MOST_SEQUENCES = 1024
_MOST_DEPTH = 512
_DEPTH_ALIGNMENT = 128  # The vendor may pad the depth to a multiple of this.


def fits(call: Call, sequences: Sequences) -> bool:
    """Tell whether the packed layout takes a call, in backward too."""
    if any(table is not None for table in (call.bias, call.mask, call.alibi_slopes)):
        return False
    band = call.left, call.right
    # Its windows are aligned to the bottom right, and backward refuses one of a single key.
    if band == (0, 0) or not (call.bottom_right or band in ((-1, -1), (-1, 0))):
        return False
    heads, depth = call.q.shape[2], max(call.q.shape[3], call.v.shape[3] + 1)
    if depth > _MOST_DEPTH or heads * (depth + -depth % _DEPTH_ALIGNMENT) > _launches.LONGEST_STEP:
        return False
    if sequences.queries.longest > _launches.MOST_TOKENS:
        return False
    if not call.dropout:
        return True
    pairs = max(run.queries.length * run.keys.length for run in sequences.runs)
    has_short_rows = sequences.keys.longest <= _launches.LONGEST_STEP
    return has_short_rows and heads * pairs <= _launches.MOST_DROPOUT_SCORES


class _Part(NamedTuple):
    """The packed rows of one launch, where each of its sequences ends, and a head's scores."""

    queries: slice
    keys: slice
    query_ends: list[int]
    key_ends: list[int]
    pairs: int


class _Plan:
    """Leaves out padding, empty sequences and the queries that see no key, and cuts the rest.

    Args:
        sequences: The call's.
        after: How many keys a query sees after its place from the bottom right, or -1 for all.
        most_pairs: The most scores that a launch may have for each head.
        device: The call's.
    """

    def __init__(
        self, sequences: Sequences, after: int, most_pairs: float, device: torch.device
    ) -> None:
        given = list(zip(sequences.queries.lengths, sequences.keys.lengths, strict=True))
        keys = tuple(key_count if query_count else 0 for query_count, key_count in given)
        queries = tuple(_that_see(*counts, after) for counts in given)
        self.queries = _last_rows(sequences.queries, queries, device)
        self.keys = _last_rows(sequences.keys, keys, device)
        self._lengths = [counts for counts in zip(queries, keys, strict=True) if counts[0]]
        self.parts = list(_parts(self._lengths, most_pairs))
        self._device = device

    def places(self, heads: int) -> Tensor:
        """Return where the vendor keeps each of `[rows, heads]`: by sequence, head and then row."""
        rows, starts, lengths = self._rows[:, :, None]
        each_head = torch.arange(heads, dtype=torch.int32, device=self._device)
        return torch.flatten(rows + starts * (heads - 1) + lengths * each_head)

    @cached_property
    def _rows(self) -> Tensor:
        """Each row's number, and the start and the length of its sequence."""
        lengths = torch.tensor([queries for queries, _ in self._lengths], device="cpu")
        starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
        rows = torch.arange(len(starts), device="cpu")
        return torch.stack([rows, starts, lengths.repeat_interleave(lengths)]).to(self._device)


_plan = lru_cache(maxsize=8)(_Plan)  # A model's layers share their lengths.


def _that_see(queries: int, keys: int, after: int) -> int:
    """Return how many of a sequence's queries see a key. They are its last."""
    if not keys:
        return 0
    return queries if after < 0 else min(queries, keys + after)


def _last_rows(side: Side, counts: Numbers, device: torch.device) -> Packing:
    """Return the packing that takes the last `counts` of the rows that each sequence uses."""
    slots: list[int] = []
    lengths: list[int] = []
    for slot, length, count in zip(side.slots, side.lengths, counts, strict=True):
        slots += length - count, slot - length + count
        lengths += 0, count
    return packing_of(Side(tuple(slots), tuple(lengths), side.rows), device)


def _parts(lengths: list[tuple[int, int]], most_pairs: float) -> Iterator[_Part]:
    """Cut the sequences, given as their numbers of queries and keys, into the fewest launches."""
    query_start = key_start = pairs = 0
    query_ends, key_ends = [0], [0]

    def part() -> _Part:
        queries = slice(query_start, query_start + query_ends[-1])
        keys = slice(key_start, key_start + key_ends[-1])
        return _Part(queries, keys, query_ends[1:], key_ends[1:], pairs)

    for queries, keys in lengths:
        tokens = max(query_ends[-1] + queries, key_ends[-1] + keys)
        is_full = len(query_ends) > _MOST_SEQUENCES or tokens > _launches.MOST_TOKENS
        if is_full or pairs + queries * keys > most_pairs:
            yield part()
            query_start, key_start = query_start + query_ends[-1], key_start + key_ends[-1]
            query_ends, key_ends, pairs = [0], [0], 0
        query_ends.append(query_ends[-1] + queries)
        key_ends.append(key_ends[-1] + keys)
        pairs += queries * keys
    yield part()


class Packed(Engine):
    """Serves a call that `fits` and has a score.

    Unless the caller `shares_lse`, the log-sum-exp stays in the vendor's order for backward.
    """

    def __init__(self, call: Call, sequences: Sequences, shares_lse: bool) -> None:
        super().__init__(call, call.q.dtype)
        most_pairs = _launches.MOST_DROPOUT_SCORES // call.q.shape[2] if call.dropout else math.inf
        after = call.right if call.bottom_right else -1
        self._plan = _plan(sequences, after, most_pairs, call.q.device)
        self._sequences, self._shares_lse = sequences, shares_lse

    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        q, queries, launcher = self.call.q, self._plan.queries, Launcher(self.call)
        results = [launcher.forward(launch, self.call.scale) for launch in self._launches()]
        out, lse = map(_joined, zip(*results, strict=True))
        batch, tokens, heads, _ = q.shape
        if self._shares_lse:
            by_row = lse.flatten().index_select(0, self._plan.places(heads)).view_as(lse)
            lse = queries.unpack(by_row, q, -math.inf).mT
        else:
            unused = batch * tokens - len(lse)
            lse = (pad(lse, (0, 0, 0, unused)) if unused else lse).view(batch, heads, tokens)
        return queries.unpack(out, q), lse, launcher.state()

    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        (q, k, v), plan, launcher = self.call[:3], self._plan, Launcher(self.call, state)
        out, grad_out = plan.queries.pack(results.out), plan.queries.pack(results.grad_out)
        grad_lse = None if results.grad_lse is None else plan.queries.pack(results.grad_lse.mT)
        heads = q.shape[2]
        if self._shares_lse:
            by_row = plan.queries.pack(results.lse.mT).flatten()
            lse = torch.empty_like(by_row).index_copy_(0, plan.places(heads), by_row)
        else:
            lse = results.lse
        packed = out, lse.reshape(-1, heads), grad_out, grad_lse
        grads = []
        for part, launch in zip(plan.parts, self._launches(), strict=True):
            of_part = Results._make(None if x is None else x[part.queries] for x in packed)
            grads.append(launcher.backward(launch, self.call.scale, of_part))
        grad_q, grad_k, grad_v = map(_joined, zip(*grads, strict=True))
        unpack_keys = plan.keys.unpack
        return plan.queries.unpack(grad_q, q), unpack_keys(grad_k, k), unpack_keys(grad_v, v)

    def _launches(self) -> Iterator[Launch]:
        call, plan, band = self.call, self._plan, self._band()
        q, k, v = plan.queries.pack(call.q), plan.keys.pack(call.k), plan.keys.pack(call.v)
        for part in plan.parts:
            ends = {"actual_seq_qlen": part.query_ends, "actual_seq_kvlen": part.key_ends}
            scores = q.shape[1] * part.pairs
            yield Launch(q[part.queries], k[part.keys], v[part.keys], scores, band | ends)

    def _band(self) -> Options:
        call, device = self.call, self.call.q.device
        if not call.has_band():
            return {}
        if (call.left, call.right) == (-1, 0):
            return _launches.causal_options(device, call.bottom_right)
        queries, keys = self._sequences.queries.longest, self._sequences.keys.longest
        before = keys if call.left < 0 else min(call.left, keys)
        after = queries if call.right < 0 else min(call.right, queries)
        return _launches.band_options(device, before, after)


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
