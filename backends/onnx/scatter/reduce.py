"""Reduces groups of a matrix's rows, by `ScatterElements`."""

import math

import torch
from torch import Tensor

from compat.backends._shared.scatter.reduce import PICKS, Reduced
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    full,
    given,
    number,
    run,
    run_all,
    where,
)
from compat.backends.onnx._rows import reduced_into, running_totals


@backend.kernel("scatter_reduce")
def scatter_reduce(src: Tensor, index: Tensor, count: int, reduction: str) -> Reduced:
    return _results(reduced_groups(given(src), given(index), number(count), reduction), src, count)


@backend.kernel("segment_reduce")
def segment_reduce(src: Tensor, indptr: Tensor, reduction: str) -> Reduced:
    rows, pointers = given(src), given(indptr)
    marks = reduced_into(full(0, rows.size(0) + 1), pointers, full(1, pointers.size(0)), "add")
    # The rows before the first pointer, and after the last, make two more groups.
    values = reduced_groups(rows, running_totals(marks[:-1]), pointers.size(0) + 1, reduction)
    return _results([value[1:-1] for value in values], src, indptr.shape[0] - 1)


@backend.kernel("scatter_product")
def scatter_product(src: Tensor, index: Tensor, count: int) -> Tensor:
    rows = given(src)
    ones = full(1, number(count), rows.size(1)).to(rows.dtype)
    products = reduced_into(ones, given(index)[:, None], rows, "mul")
    return run(products, (count, src.shape[1]), src.dtype)


def _results(values: list[Value], src: Tensor, count: int) -> Reduced:
    dtypes, shape = (src.dtype, torch.int64), (count, src.shape[1])
    first, *winners = run_all(*map(Result, values, [shape] * 2, dtypes))
    return first, winners[0] if winners else None


def reduced_groups(rows: Value, index: Value, count: Value, reduction: str) -> list[Value]:
    """Return each group's value, and for a least or a largest also its first winning row."""
    places, length, width = index[:, None], rows.size(0), rows.size(1)
    zeros = full(0, count, width).to(rows.dtype)
    if reduction not in PICKS:
        sums = reduced_into(zeros, places, rows, "add")
        if reduction == "sum":
            return [sums]
        return [
            sums / reduced_into(full(0, count), index, full(1, length), "add").clamp(1)[:, None]
        ]
    if rows.dtype.is_floating_point:
        ranks, lowest = rows if reduction == "max" else -rows, -math.inf
        can_win = ranks > lowest
    else:
        ranks, lowest = rows if reduction == "max" else -1 - rows, torch.iinfo(rows.dtype).min
        can_win = ranks >= lowest
    largest = reduced_into(zeros + lowest, places, where(can_win, ranks, lowest), "max")
    contenders = where(can_win & ranks.eq(largest.take(index)), arange(length)[:, None], length)
    winners = reduced_into(full(length, count, width), places, contenders, "min")
    return [concat([rows, full(0, 1, width).to(rows.dtype)]).take_along(winners, 0), winners]
