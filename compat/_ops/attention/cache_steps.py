"""Adding a step's tokens to a cache of keys or values, whose lengths are running totals.

A cache is `[rows, places, heads, depth]`. A row holds one sequence, or one page of a sequence.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from compat._ops.attention.sequence_tables import token_places


class Step(NamedTuple):
    """The tables that attention takes for one step, which all layers share."""

    longest: int
    new_lengths: Tensor
    whole_lengths: Tensor
    new_bounds: Tensor
    cache_bounds: Tensor  # Of `leading_tokens` of the longest length, packed end to end.


def describe_step(new: list[int], whole: list[int], device: torch.device) -> Step:
    """Return the tables of a step that adds `new` tokens to reach the `whole` lengths."""
    longest = max(whole, default=0)
    bounds = [[0, *accumulate(lengths)] for lengths in (new, [longest] * len(whole))]
    with torch.inference_mode(False):  # The host would read an inference tensor in every layer.
        on_device = [
            torch.tensor(each, dtype=torch.int32, device=device) for each in (new, whole, *bounds)
        ]
    return Step(longest, *on_device)


@torch.no_grad()
def append(
    cache: Tensor, new: Tensor, new_bounds: Tensor, whole_bounds: Tensor, page_table: Tensor | None
) -> None:
    """Write each sequence's new tokens at its end.

    Args:
        cache: The cache, which is changed in place.
        new: `[batch, tokens, heads, depth]` with padding on the right, or `[tokens, heads, depth]`.
        new_bounds: The running totals of the new tokens, `[sequences + 1]`.
        whole_bounds: Those of all tokens, the new ones included.
        page_table: Each sequence's rows in order, `[sequences, pages]`, if the cache is paged.
    """
    sequences, offsets = token_places(new_bounds)
    tokens = new[: len(offsets)] if new.dim() == 3 else new[sequences, offsets]
    places = (whole_bounds - new_bounds).diff()[sequences] + offsets
    if page_table is None:
        cache[sequences, places] = tokens
    else:
        size = cache.shape[1]
        cache[page_table[sequences, places // size].long(), places % size] = tokens


def leading_tokens(cache: Tensor, page_table: Tensor | None, sequences: int, tokens: int) -> Tensor:
    """Return the first sequences' first tokens, as `[sequences, tokens, heads, depth]`."""
    if page_table is None:
        return cache[:sequences, :tokens]
    pages = -(-tokens // cache.shape[1])
    return cache[page_table[:sequences, :pages].long()].flatten(1, 2)[:, :tokens]


def move_rows(caches: list[Tensor], moves: dict[int, int], tokens: int) -> None:
    """Copy the first `tokens` of some rows in each cache. `moves` maps a target to its source."""
    if caches and moves:
        targets, sources = torch.tensor([[*moves], [*moves.values()]], device=caches[0].device)
        for cache in caches:
            cache[targets, :tokens] = cache[sources, :tokens]
