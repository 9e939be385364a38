"""The tables that say where each point of a frustum comes from, and where it goes."""

from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx
from compat._base.fault_messages import BAD_RANKS
from compat._base.named_tuples import fields_of
from compat._ops._checks.points import check_runs
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_integer, check_same_device, check_shape
from compat.backends.onnx._steps import runs


class Ranks(NamedTuple):
    """For each point, the flat places of its depth's weight, of its pixel and of its cell."""

    depth: Tensor
    feat: Tensor
    bev: Tensor


def check_ranks(ranks: Ranks, depths: int, pixels: int, cells: int) -> tuple[Ranks, Tensor | None]:
    """Return the ranks in int32 and inside their tensors, and the flag for `spoiled`.

    A stray rank raises now. On a GPU it is moved inside, and a later call raises.
    """
    _check_shapes(ranks)
    if is_exporting_to_onnx():
        return ranks, None
    ends = depths, pixels, cells
    if not defers(ranks.bev) or min(ends) == 0:
        return Ranks(*_inside(*ranks, *ends).unbind()), None
    whole_number("the number of points", len(ranks.bev), 0)
    safe = torch.stack([table.clamp(0, end - 1) for table, end in zip(ranks, ends, strict=True)])
    invalid = flag_invalid((safe == torch.stack(ranks)).all(), BAD_RANKS)
    return Ranks(*safe.int().unbind()), invalid


def ranks_in_intervals(ranks: Ranks, shared: str, starts: Tensor, lengths: Tensor) -> Ranks:
    """Return the ranks of the points that lie in intervals, as version 2's kernels read them.

    Interval i has `lengths[i]` points from `starts[i]` on. They all take the rank of their first
    point in the table called `shared`.
    """
    _check_shapes(ranks)
    check_shape("interval_starts", starts, "intervals")
    for name, table in {"interval_starts": starts, "interval_lengths": lengths}.items():
        check_integer(name, table)
        check_shape(name, table, starts.shape[0])
    check_same_device(ranks_bev=ranks.bev, interval_starts=starts, interval_lengths=lengths)
    keys = getattr(ranks, shared)
    if is_exporting_to_onnx():
        owners, places = runs(lengths)
        return _of_points(ranks, shared, starts[owners].long(), places)
    if _are_the_runs_of(keys, starts, lengths):
        return ranks
    check_runs("interval_starts and interval_lengths", starts, lengths, "the ranks", len(keys))
    total = whole_number("the sum of interval_lengths", int(lengths.sum()), 0)
    owners = torch.repeat_interleave(lengths.long(), output_size=total)
    places = torch.arange(total, device=keys.device) - (lengths.cumsum(0) - lengths)[owners]
    return _of_points(ranks, shared, starts[owners].long(), places)


def _of_points(ranks: Ranks, shared: str, firsts: Tensor, places: Tensor) -> Ranks:
    """Return the ranks at `firsts + places`, but those of the table called `shared` at `firsts`."""
    points, tables = firsts + places, fields_of(ranks).items()
    return Ranks(*[table[firsts if name == shared else points] for name, table in tables])


def _are_the_runs_of(keys: Tensor, starts: Tensor, lengths: Tensor) -> bool:
    """Tell whether the intervals are all the runs of equal keys, in order, as models make them."""
    if len(keys) == 0 or len(starts) == 0:
        return False
    is_first = torch.cat([keys.new_ones(1, dtype=torch.bool), keys[1:] != keys[:-1]])
    ends = starts.long() + lengths
    tests = [
        starts[0] == 0,
        ((lengths > 0) & (lengths <= len(keys))).all(),
        is_first.index_select(0, starts.clamp(0, len(keys) - 1)).all(),
        is_first.count_nonzero() == len(starts),
        (starts[1:] == ends[:-1]).all(),
        ends[-1] == len(keys),
    ]
    return bool(torch.stack(tests).all())


def _check_shapes(ranks: Ranks) -> None:
    tables = {f"ranks_{name}": table for name, table in fields_of(ranks).items()}
    check_shape("ranks_bev", ranks.bev, "points")
    for name, table in tables.items():
        check_integer(name, table)
        check_shape(name, table, ranks.bev.shape[0])
    check_same_device(**tables)


def _fake(ranks_bev: Tensor) -> Tensor:
    return ranks_bev.new_empty(3, ranks_bev.shape[0], dtype=torch.int32)


@library_op("frustum_ranks", fake=_fake)
def _inside(
    ranks_depth: Tensor, ranks_feat: Tensor, ranks_bev: Tensor, depths: int, pixels: int, cells: int
) -> Tensor:
    """Return the three tables as the rows of one. As an op, it stays in a compiled program."""
    tables = torch.stack([ranks_depth, ranks_feat, ranks_bev])
    if whole_number("the number of points", len(ranks_bev), 0) > 0:
        lows, highs = torch.stack([tables.amin(1), tables.amax(1)]).tolist()
        ends = [
            ("ranks_depth", depths, "values of depth"),
            ("ranks_feat", pixels, "pixels of feat"),
            ("ranks_bev", cells, "cells of the grid"),
        ]
        for low, high, (name, end, things) in zip(lows, highs, ends, strict=True):
            if low < 0 or high >= end:
                stray = low if low < 0 else high
                raise ValueError(f"{name} holds {stray}, outside the {end} {things}")
    return tables.int()
