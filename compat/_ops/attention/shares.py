"""Which tokens of each sequence a rank holds, under context parallelism."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_shape, check_tensor
from compat._ops.attention.lengths import lengths_between, token_places, values_of

Span = tuple[int, int]  # A first row, and a number of rows.


class Chunk(NamedTuple):
    """Neighbouring tokens of one sequence, which one rank holds."""

    position: int  # The first one's, within its sequence.
    size: int
    used: int  # How many of them come before the sequence's padding.
    row: int  # The first one's, among the rank's own tokens.


@dataclass(frozen=True)
class Shares:
    """Sequences that lie end to end, and are shared among ranks. A batch counts as one sequence.

    If they are `balanced`, each is cut into twice as many chunks as there are ranks, and a rank
    holds one from each end, so that a causal mask leaves all ranks the same work. Otherwise each
    rank holds one stretch of all the rows.
    """

    slots: tuple[int, ...]  # The rows that each whole sequence has.
    lengths: tuple[int, ...]  # How many of those are not padding.
    ranks: int
    balanced: bool = True

    def __post_init__(self) -> None:
        if not self.balanced:
            if sum(self.slots) % self.ranks:
                raise ValueError(
                    f"{sum(self.slots):,} tokens do not divide among {self.ranks} ranks"
                )
            return
        for slot in self.slots:
            if slot % (2 * self.ranks):
                raise ValueError(
                    f"context parallelism on {self.ranks} ranks cuts each sequence into "
                    f"{2 * self.ranks} chunks, but one has {slot:,} tokens; pad it"
                )

    @property
    def rows(self) -> int:
        """The number of tokens on each rank."""
        return sum(self.slots) // self.ranks

    @property
    def starts(self) -> list[int]:
        """The first row of each whole sequence."""
        return [0, *accumulate(self.slots)][:-1]

    def chunks(self, rank: int) -> list[list[Chunk]]:
        """Return the rank's chunks of each sequence: two, or one if they are not balanced."""
        held, row, rows = [], 0, self.rows
        for start, slot, length in zip(self.starts, self.slots, self.lengths, strict=True):
            chunks = []
            for position, size in self._spans(rank, rows, start, slot):
                chunks.append(Chunk(position, size, min(max(length - position, 0), size), row))
                row += size
            held.append(chunks)
        return held

    def _spans(self, rank: int, rows: int, start: int, slot: int) -> list[Span]:
        if self.balanced:
            size = slot // (2 * self.ranks)
            return [(place * size, size) for place in (rank, 2 * self.ranks - 1 - rank)]
        first, end = (min(max(edge * rows - start, 0), slot) for edge in (rank, rank + 1))
        return [(first, end - first)]


def rows_in(spans: Iterable[Span], device: torch.device) -> Tensor:
    """Return the rows of these spans, one after another."""
    pairs = list(spans)
    firsts, counts = [first for first, _ in pairs], [count for _, count in pairs]
    with torch.inference_mode(False):  # The tables are kept, and training may use them later.
        return token_places(firsts, counts, torch.device("cpu"))[1].to(device)


@lru_cache(maxsize=16)
def whole_rows(shares: Shares, ranks: range, device: torch.device) -> Tensor:
    """Return where the tokens of these ranks, one rank after another, lie among all the tokens."""
    spans = [
        (start + chunk.position, chunk.size)
        for rank in ranks
        for start, chunks in zip(shares.starts, shares.chunks(rank), strict=True)
        for chunk in chunks
    ]
    return rows_in(spans, device)


@lru_cache(maxsize=16)
def sequence_order(shares: Shares, ranks: range, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the index that puts those tokens in their sequences' order, and the one back."""
    with torch.inference_mode(False):
        order = whole_rows(shares, ranks, torch.device("cpu")).argsort()
        return order.to(device), order.argsort().to(device)


@lru_cache(maxsize=16)
def positions_on(shares: Shares, rank: int, rows: int, device: torch.device) -> Tensor:
    """Return the position of each of a rank's `rows` within its sequence. Padding is at 0."""
    chunks = list(chain.from_iterable(shares.chunks(rank)))
    with torch.inference_mode(False):
        used = rows_in(((chunk.row, chunk.used) for chunk in chunks), device)
        positions = rows_in(((chunk.position, chunk.used) for chunk in chunks), device)
        return positions.new_zeros(rows).index_copy(0, used, positions)


def checked_lengths(name: str, bounds: Tensor, total: int | None = None) -> list[int]:
    """Return the lengths whose running totals are `bounds`. They must add up to any `total`."""
    return lengths_between(name, values_of(name, bounds, "sequences + 1", bounds), total)


def padded(name: str, x: Tensor, lengths: list[int], slots: list[int], filler: int) -> Tensor:
    """Return packed `x`, `[tokens]` or `[1, tokens]`, with each sequence filled up to its slot."""
    check_tensor(name, x)
    x = x.squeeze(0) if x.dim() == 2 else x
    check_shape(name, x, sum(lengths))
    rows = rows_in(zip([0, *accumulate(slots)], lengths, strict=False), x.device)
    return x.new_full((sum(slots),), filler).index_copy(0, rows, x)
