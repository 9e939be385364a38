"""Adds up a camera's lifted points in the cells of a grid that is seen from above.

The points of a cell lie together, as a run of rows. Run i has `lengths[i]` rows from `starts[i]`
on, and belongs to the cell `cells[i]`. No run is empty, and no two share a row or a cell. Cells are
numbered flat, so the order of a grid's axes is the caller's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx, product
from compat._base.fault_messages import BAD_INTERVALS
from compat._ops._checks.limits import check_values
from compat._ops._checks.points import check_runs
from compat._ops._checks.settings import whole_number, whole_size
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._indices import check_unless_deferred
from compat._ops.scatter._indices import spoiled
from compat.dispatch import Draw, Form, Op, Samples

# In BEVFusion's rows of coordinates, the columns of the grid's axes b, d, h and w.
COLUMNS = 3, 2, 0, 1

_POINTS, _CELLS = 31, 12
# They are out of order, and leave rows and cells out.
_RUNS = [[7, 0, 11, 3, 4], [9, 1, 30, 4, 22], [13, 3, 1, 2, 7]]


def _sample(rows: int, channels: int, runs: int, others: int, draw: Draw) -> tuple[Any, ...]:
    tables = torch.tensor(_RUNS, dtype=torch.int32, device=draw.device)[:, :runs]
    return draw.normal(channels, rows).t(), *tables, others


def _samples(rows: int, others: int) -> Samples:
    return {
        "runs": partial(_sample, rows, 5, 5, others),
        "wide": partial(_sample, rows, 80, 5, others),
        "empty": partial(_sample, rows, 3, 0, others),
    }


_TABLES = "cells[runs] starts[runs] lengths[runs]"
_pool = Op[Tensor](
    "bev_pool",
    Form(f"features[points Channels] {_TABLES} -> [grid Channels]", cut="Channels", counts="count"),
)
_unpool = Op[Tensor](
    "bev_unpool",
    Form(f"pooled[grid Channels] {_TABLES} -> [points Channels]", cut="Channels", counts="points"),
)


@_pool.define(_samples(_POINTS, _CELLS))
def bev_pool(x: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Return the sum of each run of `x`, `[points, channels]`, in its cell of `[count, channels]`.

    A cell without a run is 0.
    """
    check_floats("x", x, "points", "channels")
    count = whole_size("the number of cells", count)
    check_values("the pooled features", count, x.shape[1])
    check_same_device(x=x, interval_starts=starts)
    tables, invalid = _checked_tables(x, cells, starts, lengths, x.shape[0], count)
    return spoiled(_pool.dispatch(x, *tables, count), invalid)


@_unpool.define(_samples(_CELLS, _POINTS))
def bev_unpool(
    out_grad: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, points: int
) -> Tensor:
    """Give each point its cell's row of `[cells, channels]`, or 0: `bev_pool`'s gradient."""
    check_floats("out_grad", out_grad, "cells", "channels")
    points = whole_number("the number of points", points, 0)
    check_values("the points' features", points, out_grad.shape[1])
    check_same_device(out_grad=out_grad, interval_starts=starts)
    tables, invalid = _checked_tables(out_grad, cells, starts, lengths, points, len(out_grad))
    return _unpool.dispatch(spoiled(out_grad, invalid), *tables, points)


def cells_of_runs(
    geom_feats: Tensor, starts: Tensor, columns: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Return the flat cell of each run's first point.

    Args:
        geom_feats: The points' whole coordinates, `[points, axes]`.
        starts: Each run's first point.
        columns: For each axis of the grid, slowest first, the column that has its coordinate.
        shape: The grid's size along those axes.
    """
    check_integer("geom_feats", geom_feats)
    check_shape("geom_feats", geom_feats, "points", len(shape))
    check_shape("interval_starts", starts, "intervals")
    check_same_device(geom_feats=geom_feats, interval_starts=starts)
    if not check_unless_deferred("interval_starts", starts, geom_feats, geom_feats.shape[0]):
        starts = starts.clamp(0, geom_feats.shape[0] - 1)  # The pooling checks them again.
    return cells_of_points("geom_feats", geom_feats.index_select(0, starts), columns, shape)


def cells_of_points(
    name: str, places: Tensor, columns: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Return the flat cell of each row of `places`, once all are known to lie in the grid.

    A GPU is not waited for. There a row outside gets -1, for which the caller must look.
    """
    cells = places.new_zeros(places.shape[0], dtype=torch.int64)
    outside = places.new_zeros(places.shape[0], dtype=torch.bool)
    for column, size in zip(columns, shape, strict=True):
        outside = outside | (places[:, column] < 0) | (places[:, column] >= size)
        cells = product(cells, size) + places[:, column]
    if defers(places):
        return cells.masked_fill(outside, -1)
    if not is_exporting_to_onnx() and outside.any():
        ends = [size for _, size in sorted(zip(columns, shape, strict=True))]
        raise ValueError(f"{name} holds {places[outside][0].tolist()}, outside a grid of {ends}")
    return cells


def _checked_tables(
    values: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, points: int, count: int
) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor | None]:
    """Return the tables, and for `spoiled` the flag of a GPU, which is not waited for.

    On a fault there, the tables become one run of all the points.
    """
    check_shape("interval_starts", starts, "intervals")
    tables = {"interval_starts": starts, "interval_lengths": lengths, "cells": cells}
    for name, table in tables.items():
        check_integer(name, table)
        check_shape(name, table, starts.shape[0])
    check_same_device(**tables)
    if is_exporting_to_onnx() or len(starts) == 0:
        return (cells, starts, lengths), None
    if defers(values) and min(points, count, values.shape[1]) > 0:
        first = starts.long().clamp(0, points)
        size = lengths.long().clamp(min=0).minimum(points - first)
        faults = [*_faults(cells, first, size, points, count).values()]
        found = torch.cat([first != starts, size != lengths, *faults])
        invalid = flag_invalid(~found.any(), BAD_INTERVALS)
        cells, starts, lengths = (each.masked_fill(invalid, 0) for each in (cells, starts, lengths))
        lengths[:1].masked_fill_(invalid, points)
        return (cells, starts, lengths), invalid
    check_runs("interval_starts and interval_lengths", starts, lengths, "the points", points)
    named = _faults(cells, starts, lengths, points, count)
    are_found = torch.stack([flags.any() for flags in named.values()]).tolist()
    if any(are_found):
        raise ValueError(list(named)[are_found.index(True)])
    return (cells, starts, lengths), None


def _faults(
    cells: Tensor, starts: Tensor, lengths: Tensor, points: int, count: int
) -> dict[str, Tensor]:
    """Return each fault's message and flags, for runs that lie among the points."""
    cells, ones = cells.long(), torch.ones_like(starts, dtype=torch.int32)
    edges = ones.new_zeros(points + 1).index_add_(0, starts, ones)
    covers = edges.index_add_(0, starts.long() + lengths, -ones).cumsum(0, dtype=torch.int32)
    uses = ones.new_zeros(count + 1).index_add_(0, cells.clamp(0, count), ones)
    return {
        f"cells must lie among the grid's {count}": (cells < 0) | (cells >= count),
        "interval_lengths must be at least 1": lengths == 0,
        "interval_starts and interval_lengths give two intervals the same point": covers > 1,
        "geom_feats gives two intervals the same cell": uses > 1,
    }
