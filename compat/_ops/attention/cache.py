"""A cache of keys and values, which may be paged: where its tokens lie, and access to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.attention.lengths import (
    lengths_between,
    per_sequence,
    starts_of,
    table_of,
    token_places,
    values_of,
)
from compat.backends._shared.attention.sequences import host_values


@dataclass(frozen=True)
class Cache:
    """Keys and values, and where each sequence has its own.

    Attributes:
        keys: `[rows, tokens, heads, depth]`. A row is one sequence's, or else one page.
        values: In the keys' shape but for their depth.
        rows: Each sequence's row of the cache, or of `pages` if that is given.
        pages: `[rows, pages]`, the pages that make up each row.
        pages_name: The caller's name for `pages`, for errors.
    """

    keys: Tensor
    values: Tensor
    rows: Sequence[int]
    pages: Tensor | None = None
    pages_name: str = "page_table"

    def __post_init__(self) -> None:
        check_floats("k_cache", self.keys, "rows", "tokens", "heads", "depth")
        check_floats("v_cache", self.values, *self.keys.shape[:3], "depth")
        if self.pages is not None:
            check_integer(self.pages_name, self.pages)
            check_shape(self.pages_name, self.pages, "sequences", "pages")
        check_same_device(k_cache=self.keys, v_cache=self.values, **{self.pages_name: self.pages})
        name, count = "k_cache", len(self.keys)
        if self.pages is not None:
            name, count = self.pages_name, len(self.pages)
        for sequence, row in enumerate(self.rows):
            if not 0 <= row < count:
                raise ValueError(
                    f"sequence {sequence} needs row {row} of {name}, which has {count}"
                )

    @property
    def room(self) -> int:
        """How many tokens a sequence may have."""
        return self.keys.shape[1] * (1 if self.pages is None else self.pages.shape[1])

    def check_spans(self, firsts: Sequence[int], ends: Sequence[int], source: str) -> None:
        """Raise `ValueError` unless each sequence's tokens, from first to end, lie in the cache.

        `source` names the caller's arguments that the spans come from.
        """
        for sequence, (first, end) in enumerate(zip(firsts, ends, strict=True)):
            if not 0 <= first <= end <= self.room:
                raise ValueError(
                    f"by {source}, sequence {sequence} runs from token {first:,} to {end:,}, "
                    f"but the cache has room for {self.room:,}"
                )
        if self.pages is None:
            return
        table, size = host_values(self.pages), self.keys.shape[1]
        for row, first, end in zip(self.rows, firsts, ends, strict=True):
            used = table[row][first // size : -(-end // size)] if end > first else ()  # type: ignore[index]
            if used and not 0 <= min(used) <= max(used) < len(self.keys):
                raise ValueError(
                    f"row {row} of {self.pages_name} holds {used}, "
                    f"but the cache has {len(self.keys):,} pages"
                )

    def _slots(self, firsts: Sequence[int], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the index in `keys` of each token of spans that `check_spans` has passed."""
        sequences, places = token_places(firsts, lengths, self.keys.device)
        rows = table_of(self.rows, self.keys.device)[sequences].long()
        if self.pages is None:
            return rows, places
        size = self.keys.shape[1]
        return self.pages[rows, places // size].long(), places % size

    @torch.no_grad()
    def write(self, firsts: Sequence[int], lengths: Sequence[int], k: Tensor, v: Tensor) -> None:
        """Write packed keys and values over spans that `check_spans` has passed."""
        slots = self._slots(firsts, lengths)
        self.keys[slots], self.values[slots] = k, v

    def packed(
        self, firsts: Sequence[int], ends: Sequence[int], source: str
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a copy of these spans' keys and values end to end, and their `cu_seqlens`."""
        self.check_spans(firsts, ends, source)
        lengths = [end - first for first, end in zip(firsts, ends, strict=True)]
        slots = self._slots(firsts, lengths)
        return self.keys[slots], self.values[slots], starts_of(lengths, self.keys.device)


def used_keys(
    k: Tensor,
    v: Tensor,
    cu_seqlens_k: Tensor,
    seqused_k: Tensor | None,
    leftpad_k: Tensor | None,
    pages: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the keys and values in use, packed, and their `cu_seqlens`.

    `k` and `v` are packed, or with `pages` they are a paged cache. A sequence's keys run from
    `leftpad_k` to `seqused_k`, or to the end that `cu_seqlens_k` gives.
    """
    starts = values_of("cu_seqlens_k", cu_seqlens_k, "sequences + 1", k)
    slots = lengths_between("cu_seqlens_k", starts)
    firsts = per_sequence("leftpad_k", leftpad_k, [0] * len(slots), k)
    ends = per_sequence("seqused_k", seqused_k, slots, k)
    source = "cu_seqlens_k, leftpad_k and seqused_k"
    if pages is not None:
        return Cache(k, v, range(len(slots)), pages, "block_table").packed(firsts, ends, source)
    for sequence, (first, end, slot) in enumerate(zip(firsts, ends, slots, strict=True)):
        if not 0 <= first <= end <= slot:
            raise ValueError(
                f"by {source}, sequence {sequence} uses keys {first:,} to {end:,}, "
                f"but has {slot:,} rows"
            )
    firsts = [start + first for start, first in zip(starts, firsts, strict=False)]
    ends = [start + end for start, end in zip(starts, ends, strict=False)]
    return Cache(k[None], v[None], [0] * len(slots)).packed(firsts, ends, source)
