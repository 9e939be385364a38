"""The lengths that a block-diagonal mask holds as `q_seqinfo` and `k_seqinfo`.

Attention goes by their tensors, which programs may change in place. The lists are for the host.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from compat import dispatch
from compat._base.exporting import is_followed, refuse_onnx
from compat._ops._checks.settings import whole_number

Device = torch.device | str | None
_Holder = TypeVar("_Holder")


def _table(values: Sequence[int], device: Device) -> Tensor:
    # Attention reads a tensor back only once, unless that was made in inference mode.
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.int32, device=device or dispatch.device())


def _checked(lengths: Iterable[int]) -> list[int]:
    lengths = list(lengths)
    if any(map(is_followed, lengths)):  # A mask keeps its lengths as ints.
        refuse_onnx("xformers mask whose lengths come from tensors")
    return [whole_number("a sequence's length", each, least=0) for each in lengths]


def moved(holder: _Holder, device: Device) -> _Holder:
    """Return a copy of a dataclass, with its tensors and its lengths on `device`."""
    instance: Any = holder
    values = [getattr(instance, field.name) for field in fields(instance)]
    # Queries and keys that share their lengths go on doing so.
    with torch.inference_mode(False):  # For the reason that `_table` gives.
        copies = {id(x): x.to(device) for x in values if isinstance(x, (Tensor, Lengths))}
    named = zip(fields(instance), values, strict=True)
    result: _Holder = replace(instance, **{f.name: copies.get(id(x), x) for f, x in named})
    return result


@dataclass
class Lengths:
    """Sequences that lie end to end. `seqstart` has each one's start, and then the last's end."""

    seqstart: Tensor
    max_seqlen: int
    min_seqlen: int
    seqstart_py: list[int]

    @classmethod
    def from_seqlens(cls, seqlens: Iterable[int], *, device: Device = None) -> "Lengths":
        """Return sequences of these lengths."""
        lengths = _checked(seqlens)
        starts = [0, *accumulate(lengths)]
        extremes = max(lengths, default=0), min(lengths, default=0)
        return Lengths(_table(starts, device), *extremes, starts)

    def to(self: _Holder, device: Device) -> _Holder:
        """Return a copy whose tensors are on `device`."""
        return moved(self, device)

    def intervals(self) -> Iterator[tuple[int, int]]:
        """Return each sequence's start and end."""
        return pairwise(self.seqstart_py)

    def split(self, x: Tensor, batch_sizes: Sequence[int] | None = None) -> list[Tensor]:
        """Cut `x[1, tokens, ...]` into its sequences, or into batches of so many of them."""
        starts = self.seqstart_py
        if x.shape[:2] != (1, starts[-1]):
            raise ValueError(f"the tensor must be [1, {starts[-1]}, ...], not {list(x.shape)}")
        sizes = batch_sizes or [1] * (len(starts) - 1)
        bounds = pairwise(accumulate(sizes, initial=0))
        parts = x.squeeze(0).split([starts[end] - starts[first] for first, end in bounds])
        pairs = zip(parts, sizes, strict=True)
        return [part.unflatten(0, (size, len(part) // max(size, 1))) for part, size in pairs]


@dataclass
class SpacedLengths(Lengths):
    """Sequences of `seqlen` tokens from their starts, which may have gaps between, or overlap.

    `padding` is the distance between the starts, or 0 if they are not evenly spaced.
    """

    seqlen: Tensor
    seqlen_py: list[int]
    padding: int = 0

    @classmethod
    def from_starts(
        cls, starts: Sequence[int], seqlens: Iterable[int], device: Device
    ) -> "SpacedLengths":
        """Return sequences of these lengths at these starts, the last of which ends all keys."""
        lengths = _checked(seqlens)
        if len(starts) != len(lengths) + 1:
            raise ValueError(
                f"kv_seqstarts needs {len(lengths)} starts and an end, not {len(starts)} numbers"
            )
        extremes = max(lengths, default=0), min(lengths, default=0)
        return cls(_table(starts, device), *extremes, [*starts], _table(lengths, device), lengths)

    @classmethod
    def from_seqlens_padded(
        cls, seqlens: Sequence[int], padding: int, *, device: Device = None
    ) -> "SpacedLengths":
        """Return sequences of these lengths, each at the start of its own `padding` tokens."""
        if max(seqlens, default=0) > padding:
            raise ValueError(f"kv_seqlen holds {max(seqlens):,}, but there is room for {padding:,}")
        starts = [place * padding for place in range(len(seqlens) + 1)]
        return replace(cls.from_starts(starts, seqlens, device), padding=padding)

    def from_seqlens_padded_inplace(self, seqlens: Sequence[int]) -> None:
        """Give the sequences these lengths, in place, as a decoder does between its steps."""
        new = self.from_seqlens_padded(seqlens, self.padding, device="cpu")
        if len(seqlens) != len(self.seqlen_py):
            raise ValueError(f"seqlens must have {len(self.seqlen_py)} lengths, not {len(seqlens)}")
        self.seqlen.copy_(new.seqlen)
        self.seqlen_py[:] = new.seqlen_py
        self.max_seqlen = max(self.max_seqlen, new.max_seqlen)

    def intervals(self) -> Iterator[tuple[int, int]]:
        """Return each sequence's start and end."""
        pairs = zip(self.seqstart_py, self.seqlen_py, strict=False)
        return ((start, start + length) for start, length in pairs)
