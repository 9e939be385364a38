"""A step of a cache whose rows follow the batch's order, and whose lengths are running totals.

A cache is `[rows, places, heads, depth]`. A row holds one sequence, or one page of a sequence.
"""

import torch
from torch import Tensor

from compat._ops.attention.cache import Cache
from compat._ops.attention.lengths import table_of, token_places
from compat._ops.attention.sequence_tables import host_lengths


def append(cache: Cache, k: Tensor, v: Tensor, new_bounds: Tensor, whole_bounds: Tensor) -> None:
    """Write each sequence's new keys and values at its end.

    Args:
        cache: The cache, which is changed in place.
        k: `[batch, tokens, heads, depth]` or `[tokens, heads, depth]`, with any padding at the end.
        v: The values, in the same form.
        new_bounds: The running totals of the new tokens, `[sequences + 1]`.
        whole_bounds: Those of all tokens, the new ones included.
    """
    added, ends = host_lengths(new_bounds), host_lengths(whole_bounds)
    held = [end - count for end, count in zip(ends, added, strict=True)]
    cache.check_spans(held, ends, "the step's lengths")
    real = slice(sum(added)) if k.dim() == 3 else token_places([0] * len(added), added, k.device)
    cache.write(held, added, k[real], v[real])


def leading_tokens(cache: Tensor, page_table: Tensor | None, sequences: int, tokens: int) -> Tensor:
    """Return the first sequences' first tokens, as `[sequences, tokens, heads, depth]`."""
    if page_table is None:
        return cache[:sequences, :tokens]
    used = page_table[:sequences, : -(-tokens // cache.shape[1])]
    pages = torch.unflatten(cache.index_select(0, used.flatten()), 0, used.shape)
    return pages.flatten(1, 2)[:, :tokens]


def move_rows(caches: list[Tensor], moves: dict[int, int], tokens: int) -> None:
    """Copy the first `tokens` of some rows in each cache. `moves` maps a target to its source."""
    if caches and moves:
        targets, sources = (
            table_of(list(rows), caches[0].device).long() for rows in (moves, moves.values())
        )
        for cache in caches:
            cache[targets, :tokens] = cache[sources, :tokens]
