"""The calls of attention into which one rank's work falls, under context parallelism."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._ops.attention.lengths import starts_of, table_of
from compat._ops.attention.shares import Chunk, Shares, Span, rows_in

TOKENS = -3  # Their axis, whether they are packed or in a batch.


class Part(NamedTuple):
    """Some of a rank's queries, and the first keys of each sequence, aligned at their ends."""

    rows: Tensor  # Those of the queries.
    queries: list[int]  # How many of them each sequence has.
    key_slots: Sequence[int]
    keys: list[int]

    def queries_of(self, x: Tensor) -> Tensor:
        """Return this part's rows of a tensor in the queries' form."""
        return x.index_select(TOKENS, self.rows)

    def keys_of(self, x: Tensor) -> Tensor:
        """Return a view of the keys or values for this part. `lengths` limits packed ones."""
        return x if x.dim() == 3 else x[:, : self.keys[0]]

    def lengths(self, q: Tensor) -> dict[str, Any]:
        """Return the arguments of `attention` that say where this part's sequences lie."""
        if q.dim() == 4:
            return {}
        is_full = self.keys == list(self.key_slots)
        return {
            "cu_seqlens_q": starts_of(self.queries, q.device),
            "cu_seqlens_k": starts_of(self.key_slots, q.device),
            "seqused_k": None if is_full else table_of(self.keys, q.device),
        }


@lru_cache(maxsize=256)
def ring_part(
    queries: Shares, keys: Shares, rank: int, source: int, causal: bool, device: torch.device
) -> Part:
    """Return what a rank's queries see of the keys that `source` holds.

    Under a causal mask, an earlier rank's second chunk comes after all our queries, and a later
    rank's chunks both come between our two. So only a rank's own keys need the mask.
    """
    own, theirs = queries.chunks(rank), keys.chunks(source)
    if causal and source < rank:
        theirs = [chunks[:1] for chunks in theirs]
    if causal and source > rank:
        own = [chunks[1:] for chunks in own]
    rows = rows_in(((chunk.row, chunk.used) for chunks in own for chunk in chunks), device)
    return Part(rows, _used(own), [slot // keys.ranks for slot in keys.slots], _used(theirs))


def _used(held: list[list[Chunk]]) -> list[int]:
    return [sum(chunk.used for chunk in chunks) for chunks in held]


@lru_cache(maxsize=32)
def gathered_parts(
    queries: Shares, keys: Shares, rank: int, reach: int | None, device: torch.device
) -> list[Part]:
    """Return what each of a rank's chunks sees of the whole sequences of keys.

    `reach` is how many keys a query sees after its own place, with -1 for all, or `None` if places
    do not matter. Each key after a chunk's end needs a filler query to keep the two aligned. All
    the fillers have the one row that follows the rank's own.
    """
    parts = []
    for chunks in zip(*queries.chunks(rank), strict=True):
        spans: list[Span] = []
        counts, seen = [], []
        for chunk, length in zip(chunks, keys.lengths, strict=True):
            end, fillers = length, 0
            if reach is not None and chunk.used:
                end = chunk.position + chunk.used
                fillers = length - end if reach < 0 else min(reach, length - end)
            spans += [(chunk.row, chunk.used), (queries.rows, fillers)]
            counts.append(chunk.used + fillers)
            seen.append(end + fillers)
        with torch.inference_mode(False):
            rows = rows_in(spans, device).clamp(max=queries.rows)
        parts.append(Part(rows, counts, keys.slots, seen))
    return parts
