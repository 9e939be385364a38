"""Reduces groups of a tensor's slices, which an index or a list of pointers marks out.

A reduction is "sum", "mean", "min" or "max", and an empty group gives 0. The last two also give the
winners: each result's place in `src`, which is the first of equals and alone gets the gradient. NaN
never wins, nor does -inf a maximum or inf a minimum. A group without a winner gives 0, and the
length of `src` as its place.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import is_surely_zero
from compat._base.precision import widen
from compat._ops._checks.settings import check_choice
from compat._ops._checks.tensors import check_integer, check_same_device, check_tensor
from compat._ops.scatter._groups import Groups, check_numbers
from compat._ops.scatter._indices import checked_pointers, spoiled
from compat._ops.scatter._layout import Layout, aligned_index, last_axis_of
from compat.dispatch import Draw, Form, Op, Samples

# The values, and for "min" and "max" the winners.
Reduced = tuple[Tensor, Tensor | None]

_PICKS = ("min", "max")
_REDUCTIONS = ("sum", "mean", *_PICKS)


def _coarse(draw: Draw, *shape: int) -> Tensor:
    """Return a few distinct values, so that groups hold ties."""
    return (draw.raw_normal(*shape) * 2).round() / 2


def _scatter_sample(rows: int, channels: int, reduction: str, draw: Draw) -> tuple[Any, ...]:
    src = _coarse(draw, channels, rows) if reduction in _PICKS else draw.raw_normal(channels, rows)
    # Every other group is empty, and so are the last few.
    return draw.floats(src).t(), draw.integers(14, rows) * 2, 0, None, 31, reduction


def _not_finite_sample(reduction: str, draw: Draw) -> tuple[Any, ...]:
    odd = torch.tensor([torch.nan, -torch.inf, torch.inf, -1], dtype=torch.float64)
    src = draw.floats(odd[draw.integers(4, 40, 9).cpu()])
    return src, draw.integers(20, 40), 0, None, 20, reduction


def _batched_sample(reduction: str, draw: Draw) -> tuple[Any, ...]:
    src = draw.floats(_coarse(draw, 3, 5, 23))
    return src, draw.integers(6, 3, 1, 23).int(), -1, None, None, reduction


_SCATTER_SAMPLES: Samples = {
    "max": partial(_scatter_sample, 150, 19, "max"),
    "min": partial(_scatter_sample, 90, 3, "min"),
    "sum": partial(_scatter_sample, 150, 19, "sum"),
    "mean": partial(_scatter_sample, 150, 40, "mean"),
    "narrow mean": partial(_scatter_sample, 90, 1, "mean"),
    "max of values that are not finite": partial(_not_finite_sample, "max"),
    "min of values that are not finite": partial(_not_finite_sample, "min"),
    "empty": partial(_scatter_sample, 0, 3, "max"),
    "batched max": partial(_batched_sample, "max"),
    "batched sum": partial(_batched_sample, "sum"),
}
_scatter = Op[Reduced](
    "scatter_reduce",
    Form(
        "src[rows Channels] index[rows] -> [groups Channels] [groups Channels]",
        cut="Channels",
        counts="count",
        picks=True,
    ),
)


@_scatter.define(_SCATTER_SAMPLES, variant=lambda reduction: reduction)
def scatter_reduce(
    src: Tensor,
    index: Tensor,
    dim: int,
    out: Tensor | None,
    dim_size: int | None,
    reduction: str,
    rounding: str = "floor",
) -> Reduced:
    """Reduce the slices of `src` along `dim` that share an entry of `index`.

    Args:
        src: Floats or integers. A sum also takes booleans and complex numbers.
        index: int32 or int64 that broadcasts to `src`. With one axis it lies along `dim`, and
            otherwise along the first axes.
        dim: The axis to reduce.
        out: A tensor whose values join their groups, and which takes the result. A mean does not
            count them, and they win a tie.
        dim_size: The number of groups, if there is no `out`. By default `index` gives it.
        reduction: "sum", "mean", "min" or "max".
        rounding: How a mean of integers rounds, as "floor" or "trunc".
    """
    check_choice("reduce", reduction, _REDUCTIONS)
    check_tensor("src", src)
    if reduction != "sum" or not (src.is_complex() or src.dtype == torch.bool):
        check_numbers(src)
    groups = Groups(src, index, dim, out, dim_size)
    rows = groups.layout.to_rows(src)
    if reduction in _PICKS:
        return _pick(rows, groups, out, reduction)
    if reduction == "mean" and (out is not None or not src.is_floating_point()):
        return _mean_by_sum(rows, groups, out, rounding), None
    if out is None:
        return groups.result(reduce_rows(rows, groups, reduction)), None
    return out.add_(groups.result(reduce_rows(_widened(rows), groups, reduction))), None


def reduce_rows(rows: Tensor, groups: Groups, reduction: str) -> Tensor:
    """Return the reduced `rows` of groups that have been checked, as `[groups, channels]`."""
    if rows.is_complex():
        parts = reduce_rows(torch.stack([rows.real, rows.imag], 2).flatten(1), groups, reduction)
        return torch.complex(parts[:, 0::2], parts[:, 1::2])
    if rows.dtype == torch.bool:
        return reduce_rows(rows.int(), groups, reduction) > 0
    return _scatter.dispatch(rows, groups.of_rows, groups.count, reduction)[0]


def _widened(rows: Tensor) -> Tensor:
    return widen(rows) if rows.is_floating_point() else rows


def _pick(rows: Tensor, groups: Groups, out: Tensor | None, reduction: str) -> Reduced:
    layout = groups.layout
    values, winners = _scatter.dispatch(rows, groups.of_rows, groups.count, reduction)
    assert winners is not None
    if out is not None:
        held = layout.to_rows(out)
        wins = (winners < rows.shape[0]) & (values > held if reduction == "max" else values < held)
        values, winners = torch.where(wins, values, held), torch.where(wins, winners, rows.shape[0])
    places = layout.from_rows(layout.places_along_dim(winners), groups.length)
    return _written(groups.result(values), out), places


def _mean_by_sum(rows: Tensor, groups: Groups, out: Tensor | None, rounding: str) -> Tensor:
    is_float = rows.is_floating_point()
    sums = reduce_rows(widen(rows) if is_float else rows.long(), groups, "sum")
    if out is not None:
        sums = sums + groups.layout.to_rows(out)
    means = sums.div(groups.sizes().clamp(min=1), rounding_mode=None if is_float else rounding)
    return _written(groups.result(means.to(rows.dtype)), out)


def _written(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.copy_(result)


def sorted_reduce(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduction: str
) -> Reduced:
    """Do `scatter_reduce` along the last axis of `index`, with means of integers rounded to 0."""
    dim = last_axis_of("index", index, src)
    return scatter_reduce(src, index, dim, out, dim_size, reduction, "trunc")


def _product_sample(rows: int, draw: Draw) -> tuple[Any, ...]:
    return draw.floats(_coarse(draw, rows, 5)), draw.integers(14, rows), 0, None, 15


_product = Op[Tensor](
    "scatter_product",
    Form("src[rows Channels] index[rows] -> [groups Channels]", cut="Channels", counts="count"),
)


@_product.define({"with zeros": partial(_product_sample, 40), "empty": partial(_product_sample, 0)})
def scatter_product(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    """Multiply the slices of `src` in each group. The arguments are those of `scatter_reduce`.

    An empty group gives 1. As in torch_scatter, all give 0 if `src` is empty and there is no `out`.
    """
    check_numbers(src)
    groups = Groups(src, index, dim, out, dim_size)
    rows = _widened(groups.layout.to_rows(src))
    values = groups.result(_product.dispatch(rows, groups.of_rows, groups.count))
    if out is not None:
        return out.mul_(values)
    return (values if src.numel() > 0 else values * 0).to(src.dtype)


def _segment_sample(
    batch: tuple[int, ...], rows: int, channels: int, reduction: str, draw: Draw
) -> tuple[Any, ...]:
    shape = *batch, rows, channels
    src = _coarse(draw, *shape) if reduction in _PICKS else draw.raw_normal(*shape)
    # Some segments are empty, and some rows at each end are in none.
    pointers = draw.integers(rows // 4 + 1, *batch, 18).cpu().sort().values * 3 + rows // 8
    return draw.floats(src), pointers.to(draw.device), None, reduction


_SEGMENT_SAMPLES: Samples = {
    "max": partial(_segment_sample, (), 100, 19, "max"),
    "min": partial(_segment_sample, (), 60, 1, "min"),
    "sum": partial(_segment_sample, (), 100, 19, "sum"),
    "mean": partial(_segment_sample, (), 100, 3, "mean"),
    "empty": partial(_segment_sample, (), 0, 3, "mean"),
    "batched max": partial(_segment_sample, (2,), 40, 8, "max"),
    "batched mean": partial(_segment_sample, (2,), 40, 8, "mean"),
}
_segment = Op[Reduced](
    "segment_reduce",
    Form(
        "src[rows Channels] indptr[pointers] -> [segments Channels] [segments Channels]",
        cut="Channels",
        picks=True,
    ),
)


@_segment.define(_SEGMENT_SAMPLES, variant=lambda reduction: reduction)
def segment_reduce(src: Tensor, indptr: Tensor, out: Tensor | None, reduction: str) -> Reduced:
    """Reduce the slices of `src` from each pointer up to the next.

    Args:
        src: Floats or integers.
        indptr: int32 or int64 that never falls along its last axis, which is the one to reduce.
            The axes before it broadcast to those of `src`.
        out: A tensor that takes the result, unless `src` is empty. Its values are not read.
        reduction: "sum", "mean", "min" or "max". A mean of integers rounds towards 0.
    """
    check_choice("reduce", reduction, _REDUCTIONS)
    check_numbers(src)
    dim = last_axis_of("indptr", indptr, src)
    check_integer("indptr", indptr)
    check_same_device(src=src, indptr=indptr)
    aligned = aligned_index("indptr", indptr, src, dim)
    if is_surely_zero(aligned.shape[dim]):  # As one pointer does, none marks out no segment.
        aligned = aligned.sum(dim, keepdim=True)
    layout, count = Layout(src, aligned, dim), aligned.shape[dim] - 1
    layout.check_length("src", src.shape[dim])
    layout.check_length("the result", count + 1)
    if out is not None:
        layout.check_out(out, src, count)
    aligned, invalid = checked_pointers(aligned, dim, src.shape[dim], src)

    values, winners = _reduce_segments(src, aligned, layout, reduction)
    values = spoiled(layout.from_rows(values, count), invalid)
    if winners is not None:
        winners = layout.from_rows(layout.places_along_dim(winners), count)
    if out is not None and is_surely_zero(src.numel()):
        return out, winners
    return _written(values, out), winners


def _reduce_segments(src: Tensor, indptr: Tensor, layout: Layout, reduction: str) -> Reduced:
    rows, pointers = layout.to_rows(src), layout.joined(indptr, src.shape[layout.dim])
    if layout.is_batched:
        # Each member's last pointer now starts a segment too, which is dropped below.
        pointers = torch.cat([pointers, pointers.new_full((1,), rows.shape[0])])
    if reduction == "mean" and not rows.is_floating_point():
        sums, winners = _segment.dispatch(rows.long(), pointers, "sum")
        sizes = (pointers[1:] - pointers[:-1]).clamp(min=1)[:, None]
        values = sums.div(sizes, rounding_mode="trunc").to(rows.dtype)
    else:
        values, winners = _segment.dispatch(rows, pointers, reduction)
    if not layout.is_batched:
        return values, winners
    shape = layout.batch, indptr.shape[layout.dim], layout.channels
    if winners is not None:
        winners = winners.reshape(shape)[:, :-1]
    return values.reshape(shape)[:, :-1], winners
