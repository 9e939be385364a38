"""The lengths of an attention call's sequences, which the host reads once and checks."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from torch import Tensor

from compat._base.devices import is_capturing
from compat._base.exporting import refuse_onnx
from compat._base.torch_private import is_under_torch_func
from compat._base.until_written import kept_until_written

Numbers = tuple[int, ...]


def host_values(lengths: Tensor) -> Numbers:
    """Return the values of a tensor of lengths, waiting for its device only if they are new."""
    if not lengths.is_cpu and is_capturing(lengths.device):
        raise RuntimeError(
            "this attention kernel reads the sequence lengths on the host, "
            "so it cannot be captured in a graph"
        )
    return _read(lengths)


@kept_until_written
def _read(lengths: Tensor) -> Numbers:
    refuse_onnx("attention that reads its lengths on the host")
    # Under `torch.func`, torch 2.6 cannot make a list of a tensor.
    return tuple(map(int, lengths.cpu()) if is_under_torch_func() else lengths.tolist())


class Span(NamedTuple):
    """Where the queries, or the keys, of some neighbouring sequences of one shape lie."""

    start: int  # The first one's first row, if they are packed.
    slot: int  # The rows that each has, of which the first `length` are in use.
    length: int


class Run(NamedTuple):
    """Neighbouring sequences of one shape, which a kernel can take as a batch."""

    first: int
    size: int
    queries: Span
    keys: Span


@dataclass(frozen=True)
class Side:
    """The rows that each sequence has of the queries or of the keys, and how many are in use."""

    slots: Numbers
    lengths: Numbers
    rows: int  # Of the whole tensor. Packed rows may go on past the last slot.

    @cached_property
    def starts(self) -> Numbers:
        """The first row of each sequence, and then the end of the last one's slot."""
        return 0, *accumulate(self.slots)

    @cached_property
    def longest(self) -> int:
        """The greatest length, or 0 if there is no sequence."""
        return max(self.lengths, default=0)

    @cached_property
    def is_full(self) -> bool:
        """Whether every row is in use."""
        return sum(self.lengths) == self.rows


@dataclass(frozen=True)
class Sequences:
    """The sequences of a call, which lie one in each row of the batch or are packed end to end."""

    is_packed: bool
    queries: Side
    keys: Side

    def __len__(self) -> int:
        return len(self.queries.lengths)

    @cached_property
    def runs(self) -> list[Run]:
        """The runs of sequences, without those that have no query or no key."""
        queries, keys = self.queries, self.keys
        shapes = zip(queries.slots, queries.lengths, keys.slots, keys.lengths, strict=True)
        runs, first = [], 0
        for (query_slot, query_length, key_slot, key_length), alike in groupby(shapes):
            size = len(list(alike))
            if query_length and key_length:
                of_queries = Span(queries.starts[first], query_slot, query_length)
                of_keys = Span(keys.starts[first], key_slot, key_length)
                runs.append(Run(first, size, of_queries, of_keys))
            first += size
        return runs


def sequences_of(
    q: Tensor,
    k: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
) -> Sequences:
    """Return the sequences of a kernel's arguments, or raise an error that names the wrong one."""
    tables = cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k
    # Self-attention gives one table for both sides, and inference mode reads it on every call.
    distinct = {id(table): table for table in tables if table is not None}
    read = {key: host_values(table) for key, table in distinct.items()}
    values = [read.get(id(table)) for table in tables]
    return _checked_sequences(len(q), q.shape[1], k.shape[1], *values)


@lru_cache(maxsize=16)
def _checked_sequences(
    batch: int,
    query_rows: int,
    key_rows: int,
    query_starts: Numbers | None,
    key_starts: Numbers | None,
    queries_used: Numbers | None,
    keys_used: Numbers | None,
) -> Sequences:
    return Sequences(
        is_packed=query_starts is not None,
        queries=_checked_side("q", batch, query_rows, query_starts, queries_used),
        keys=_checked_side("k", batch, key_rows, key_starts, keys_used),
    )


def _checked_side(
    name: str, batch: int, rows: int, starts: Numbers | None, used: Numbers | None
) -> Side:
    if starts is None:
        slots = (rows,) * batch
    else:
        _check_starts(name, rows, starts, may_end_early=used is not None)
        slots = tuple(end - start for start, end in pairwise(starts))
    for place, (length, slot) in enumerate(zip(used or (), slots, strict=False)):
        if not 0 <= length <= slot:
            raise ValueError(
                f"seqused_{name}[{place}] is {length:,}, but that sequence has {slot:,} rows"
            )
    return Side(slots, slots if used is None else used, batch * rows)


def _check_starts(name: str, rows: int, starts: Numbers, may_end_early: bool) -> None:
    if starts[0] != 0:
        raise ValueError(f"cu_seqlens_{name} must start at 0, not at {starts[0]:,}")
    for place, (start, end) in enumerate(pairwise(starts), 1):
        if end < start:
            raise ValueError(
                f"cu_seqlens_{name} must hold running totals, but falls from {start:,} to {end:,} "
                f"at place {place}"
            )
    if starts[-1] > rows or (starts[-1] < rows and not may_end_early):
        raise ValueError(
            f"cu_seqlens_{name} adds up to {starts[-1]:,}, but {name} has {rows:,} tokens"
        )
