"""Cuts an attention call into tiles: some queries of like sequences, and the keys in reach."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from compat.backends._shared.attention.call import Call
from compat.backends._shared.attention.sequences import Run, Span


class Limits(NamedTuple):
    """How large a tile should be."""

    scores: int
    # Fewer rows would make poor products. With these, a tile's scores still grow only as the keys.
    least_rows: int


# A CPU is quickest within its cache, and an accelerator with few launches.
ON_A_CPU, ON_AN_ACCELERATOR = Limits(2**21, 64), Limits(2**25, 512)


class Tile(NamedTuple):
    """Some rows of the queries and of the keys, in each of a few sequences of one run."""

    run: Run
    is_packed: bool
    members: range  # Counted from the run's first sequence.
    rows: range
    keys: range
    shift: int  # The tile's first query stands at the place of this one of the tile's keys.

    def of_queries(self, x: Tensor) -> Tensor:
        """Return a view `[members, heads, rows, ...]` of `[batch, queries, heads, ...]`."""
        return self._slots(x, self.run.queries)[:, _slice(self.rows)].transpose(1, 2)

    def of_keys(self, x: Tensor) -> Tensor:
        """Return a view `[members, heads, keys, depth]` of the keys or the values."""
        return self._slots(x, self.run.keys)[:, _slice(self.keys)].transpose(1, 2)

    def of_table(self, table: Tensor) -> Tensor:
        """Return a view of a tensor that broadcasts to `[sequences, heads, queries, keys]`."""
        sequences = range(self.run.first + self.members.start, self.run.first + self.members.stop)
        for axis, places in ((0, sequences), (2, self.rows), (3, self.keys)):
            if table.shape[axis] > 1:
                table = table.narrow(axis, places.start, len(places))
        return table

    def _slots(self, x: Tensor, span: Span) -> Tensor:
        count = len(self.members)
        if not self.is_packed:
            return x.narrow(0, self.run.first + self.members.start, count)
        rows = x[0].narrow(0, span.start + self.members.start * span.slot, count * span.slot)
        return torch.unflatten(rows, 0, (count, span.slot))

    def is_within_band(self, call: Call) -> bool:
        """Tell whether the call's band lets each of its queries see all of its keys."""
        sees_first = call.left < 0 or len(self.rows) - 1 + self.shift <= call.left
        return sees_first and (call.right < 0 or len(self.keys) - 1 <= self.shift + call.right)

    def distances(self, device: torch.device) -> Tensor:
        """Return how far each key lies after each query's place, as int32 `[rows, keys]`."""
        keys = torch.arange(len(self.keys), dtype=torch.int32, device=device)
        rows = torch.arange(len(self.rows), dtype=torch.int32, device=device)
        return keys - (rows + self.shift)[:, None]


def _slice(places: range) -> slice:
    return slice(places.start, places.stop)


def tiles_of(call: Call, size: Callable[[Run], tuple[int, int]]) -> Iterator[Tile]:
    """Yield tiles of at most `size(run)` sequences and rows, for all queries that reach a key."""
    sequences = call.sequences()
    for run in sequences.runs:
        queries, keys = run.queries.length, run.keys.length
        shift = call.shift(queries, keys)
        first = max(-shift - call.right, 0) if call.right >= 0 else 0
        end = min(keys + call.left - shift, queries) if call.left >= 0 else queries
        most_members, most_rows = size(run)
        for members in _steps(0, run.size, most_members):
            for rows in _steps(first, end, most_rows):
                low = max(rows.start + shift - call.left, 0) if call.left >= 0 else 0
                high = min(rows.stop + shift + call.right, keys) if call.right >= 0 else keys
                seen = range(low, high)
                yield Tile(run, sequences.is_packed, members, rows, seen, rows.start + shift - low)


def cover_each_once(tiles: list[Tile], call: Call) -> bool:
    """Tell whether each of a call's queries and keys lies in exactly one of its tiles."""
    rows = sum(len(tile.members) * len(tile.rows) for tile in tiles)
    keys = sum(len(tile.members) * len(tile.keys) for tile in tiles)
    are_uncut = all(len(tile.rows) == tile.run.queries.length for tile in tiles)
    return are_uncut and (rows, keys) == (call.q.shape[:2].numel(), call.k.shape[:2].numel())


def _steps(start: int, end: int, step: int) -> Iterator[range]:
    return (range(first, min(first + step, end)) for first in range(start, end, step))


def bounded_size(call: Call, run: Run, heads: int) -> tuple[int, int]:
    """Return the sequences and rows of tiles that hold a number for each score of `heads` heads."""
    limits = ON_A_CPU if call.q.is_cpu else ON_AN_ACCELERATOR
    rows, keys = run.queries.length, run.keys.length
    if call.has_band():
        # The taller a tile is, the more of it lies outside the band.
        width = call.left + call.right + 1 if min(call.left, call.right) >= 0 else keys
        rows = min(rows, max(min(width, keys) // 4, limits.least_rows))
        keys = min(keys, width + rows)
    rows = min(rows, max(limits.scores // (heads * keys), limits.least_rows))
    return max(limits.scores // (heads * rows * keys), 1), rows


class Offsets:
    """Makes what a call adds to a tile's capped products, with minus infinity for a hidden key."""

    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        self._call, self._dtype = call, dtype
        self._last_band: dict[tuple[int, int, int], Tensor] = {}

    def of(self, tile: Tile) -> Tensor | None:
        """Return a tensor that broadcasts to `[members, heads, rows, keys]`, or `None` for 0."""
        call, terms = self._call, []
        if not tile.is_within_band(call):
            terms.append(self._band(tile))
        if call.alibi_slopes is not None:
            slopes = tile.of_table(call.alibi_slopes[..., None, None]).to(self._dtype)
            terms.append(-slopes * tile.distances(call.q.device).abs_().to(self._dtype))
        if call.bias is not None:
            terms.append(tile.of_table(call.bias).to(self._dtype))
        if call.mask is not None:
            terms.append(self._hiding(~tile.of_table(call.mask)))
        return sum(terms[1:], terms[0]) if terms else None

    def _band(self, tile: Tile) -> Tensor:
        call, shape = self._call, (len(tile.rows), len(tile.keys), tile.shift)
        if shape not in self._last_band:  # A window's tiles are alike, but for those at its ends.
            distances = tile.distances(call.q.device)
            bounds = -call.left if call.left >= 0 else None, call.right if call.right >= 0 else None
            hidden = distances != distances.clamp(*bounds)
            self._last_band = {shape: self._hiding(hidden)[None, None]}
        return self._last_band[shape]

    def _hiding(self, hidden: Tensor) -> Tensor:
        return torch.zeros_like(hidden, dtype=self._dtype).masked_fill_(hidden, -math.inf)
