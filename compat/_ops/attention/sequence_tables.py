"""Masks and running totals, turned into the tables that attention and rotary embedding take.

All layers of a model are given the same mask or totals. So what is derived from one on an
accelerator is kept, and the host does not wait for it again in each layer.
"""

from collections.abc import Callable
from functools import wraps
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import is_exporting_to_onnx
from compat._base.until_written import kept_until_written
from compat._ops._checks.tensors import check_same_device, check_shape
from compat._ops.attention.lengths import (
    checked_starts,
    is_readable,
    lengths_between,
    table_of,
    values_of,
)
from compat.backends._shared.attention.sequences import host_values

_Derived = TypeVar("_Derived")


def _kept(derive: Callable[[Tensor], _Derived]) -> Callable[[Tensor], _Derived]:
    """Keep a result until its argument is written to, but not while a graph is being made."""
    recall = kept_until_written(derive)
    return wraps(derive)(lambda table: recall(table) if is_readable(table) else derive(table))


def checked_bounds(side: str, bounds: Tensor, like: Tensor, sequences: int | None = None) -> Tensor:
    """Return the argument `cu_seqlens<side>`, once it is known to hold running totals from 0."""
    name = f"cu_seqlens{side}"
    bounds = checked_starts(side, bounds, None)
    check_same_device(tokens=like, **{name: bounds})
    if sequences is not None:
        check_shape(name, bounds, sequences + 1)
    if is_readable(bounds):
        lengths_between(name, host_values(bounds))
    return bounds


def check_lengths_fit(name: str, bounds: Tensor, slots: Tensor | int) -> None:
    """Check that no sequence outgrows its rows, given as one number or as running totals."""
    if not is_readable(bounds):
        return
    lengths = host_lengths(bounds)
    rows = host_lengths(slots) if isinstance(slots, Tensor) else [slots] * len(lengths)
    for place, (length, room) in enumerate(zip(lengths, rows, strict=True)):
        if length > room:
            raise ValueError(
                f"{name} gives sequence {place} a length of {length:,}, but it has {room:,} rows"
            )


def fills(name: str, bounds: Tensor, rows: int) -> bool:
    """Return whether packed sequences are known to use all `rows`, and raise if they need more."""
    if not is_readable(bounds):
        return False
    total = host_values(bounds)[-1]
    if total > rows:
        raise ValueError(f"{name} adds up to {total:,}, but there are {rows:,} tokens")
    return total == rows


def host_lengths(bounds: Tensor) -> list[int]:
    """Return the length of each sequence whose running totals these are, as Python numbers."""
    return [end - start for start, end in pairwise(host_values(bounds))]


def lengths_of(bounds: Tensor) -> Tensor:
    """Return the length of each sequence whose running totals these are."""
    return (
        table_of(host_lengths(bounds), bounds.device)
        if is_readable(bounds)
        else bounds[1:] - bounds[:-1]
    )


@_kept
def inverted(mask: Tensor) -> Tensor:
    """Return the negation of a boolean mask."""
    return ~mask


class Unpadded(NamedTuple):
    """Which tokens of a padded batch are real."""

    lengths: Tensor  # `[batch]`, up to and with each sequence's last real token.
    real: Tensor | None  # `[batch, tokens]`, unless all tokens within those lengths are real.


@_kept
def unpadded(is_padding: Tensor) -> Unpadded:
    """Return the real tokens of a mask `[batch, ..., tokens]`, whose other axes have size 1."""
    real = ~is_padding.flatten(1)
    places = torch.arange(1, real.shape[1] + 1, dtype=torch.int32, device=real.device)
    lengths = pad(places * real, (1, 0)).amax(1)
    has_gaps = not is_readable(real) or bool((lengths != real.sum(1)).any())
    return Unpadded(lengths, real if has_gaps else None)


def zero_unless(real: Tensor | None, x: Tensor) -> Tensor:
    """Return `x`, `[batch, tokens, heads, depth]`, with zeros for the tokens that are not real."""
    return x if real is None else x.where(real[:, :, None, None], 0)


def packed_positions(slots: Tensor, bounds: Tensor, firsts: Tensor | None, rows: int) -> Tensor:
    """Return the positions `[rows]` of packed tokens, counted from each sequence's first or 0.

    `slots` holds the running totals of the sequences' rows, and `bounds` those of their lengths.
    Padding is at position 0.
    """
    places = torch.arange(rows, dtype=slots.dtype, device=slots.device)
    # Rows past the last slot belong to one more sequence, which is empty.
    if is_exporting_to_onnx():  # It has no such search.
        sequences = (places[:, None] >= slots).sum(1) - 1
    else:
        sequences = torch.searchsorted(slots.contiguous(), places, right=True) - 1
    places = places - slots[sequences]
    is_real = places < pad(lengths_of(bounds), (0, 1))[sequences]
    return (places if firsts is None else places + pad(firsts, (0, 1))[sequences]) * is_real


def batched_positions(bounds: Tensor, firsts: Tensor, batch: int, tokens: int) -> Tensor:
    """Return the positions `[batch, tokens]` of sequences with these running totals of lengths.

    Each is counted from its first position, and padding is at position 0.
    """
    places = torch.arange(tokens, device=firsts.device)
    return (firsts[:batch, None] + places) * (places < lengths_of(bounds)[:batch, None])


def longest(bounds: Tensor) -> int:
    """Return the greatest length that these running totals give, or 0 if they cannot be read."""
    return max([0, *host_lengths(bounds)]) if is_readable(bounds) else 0


def lengths_by_part(name: str, lengths: Tensor, parts: list[Tensor]) -> list[Tensor]:
    """Return `lengths` once for each part, with 0 for the sequences that the part does not name.

    Together the parts must name each sequence exactly once.
    """
    named = [values_of(name, part, "sequences", lengths) for part in parts]
    if (together := sorted(chain(*named))) != list(range(len(lengths))):
        raise ValueError(f"{name} must name each of {len(lengths)} sequences once, not {together}")
    whole = host_values(lengths)
    return [
        table_of([length * (place in part) for place, length in enumerate(whole)], lengths.device)
        for part in map(set, named)
    ]
