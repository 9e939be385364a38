"""Reductions over groups of rows in C++, with derivatives of every order.

The ops take a list of each row's group, or with `by_pointers` of each group's first row.
"""

from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends._shared.scatter.reduce import PICKS, UNTRANSFORMED, Reduced, take_winners
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("scatter_reduce", limits=[UNTRANSFORMED])
def scatter_reduce(src: Tensor, index: Tensor, count: int, reduction: str) -> Reduced:
    return _reduce(src, index, False, count, reduction)


@backend.kernel("segment_reduce", limits=[UNTRANSFORMED])
def segment_reduce(src: Tensor, indptr: Tensor, reduction: str) -> Reduced:
    return _reduce(src, indptr, True, indptr.shape[0] - 1, reduction)


def _reduce(src: Tensor, groups: Tensor, by_pointers: bool, count: int, reduction: str) -> Reduced:
    wide = widen(src) if src.is_floating_point() else src.long()
    if reduction in PICKS:
        values, winners = _pick(wide, groups, by_pointers, count, reduction == "max")
        return values.to(src.dtype), winners
    return _sum(wide, groups, by_pointers, count, reduction == "mean").to(src.dtype), None


def _fake_rows(source: Tensor, length: int) -> Tensor:
    return source.new_empty(length, source.shape[1])


def _save_groups(ctx: Any, source: Tensor, groups: Tensor, by_pointers: bool, mean: bool) -> None:
    ctx.settings = by_pointers, source.shape[0], mean
    ctx.save_for_backward(groups)


def _sum_backward(ctx: Any, grad: Tensor) -> Gradients:
    return {"source": _spread(grad, *ctx.saved_tensors, *ctx.settings)}


@library_op("sum_groups", fake=_fake_rows, save=_save_groups, backward=_sum_backward)
def _sum(source: Tensor, groups: Tensor, by_pointers: bool, length: int, mean: bool) -> Tensor:
    return native().sum_groups(*dense(source, groups), by_pointers, length, mean)


def _spread_backward(ctx: Any, grad: Tensor) -> Gradients:
    return {"source": _sum(grad, *ctx.saved_tensors, *ctx.settings)}


@library_op("spread_groups", fake=_fake_rows, save=_save_groups, backward=_spread_backward)
def _spread(source: Tensor, groups: Tensor, by_pointers: bool, length: int, mean: bool) -> Tensor:
    return native().spread_groups(*dense(source, groups), by_pointers, length, mean)


def _fake_pick(source: Tensor, groups: Tensor, length: int) -> tuple[Tensor, Tensor]:
    return _fake_rows(source, length), groups.new_empty(length, source.shape[1])


def _save_pick(
    ctx: Any, source: Tensor, groups: Tensor, by_pointers: bool, result: tuple[Tensor, Tensor]
) -> None:
    ctx.settings = by_pointers, source.shape[0]
    ctx.set_materialize_grads(False)  # Autograd would fill a tensor of zeros for the winners.
    ctx.save_for_backward(result[1], groups)


def _pick_backward(ctx: Any, grad: Tensor | None, grad_winners: None) -> Gradients:
    return {"source": None if grad is None else _place(grad, *ctx.saved_tensors, *ctx.settings)}


@library_op("pick_in_groups", fake=_fake_pick, save=_save_pick, backward=_pick_backward)
def _pick(
    source: Tensor, groups: Tensor, by_pointers: bool, length: int, largest: bool
) -> tuple[Tensor, Tensor]:
    values, winners = native().pick_in_groups(*dense(source, groups), by_pointers, length, largest)
    return values, winners


def _save_winners(ctx: Any, winners: Tensor) -> None:
    ctx.save_for_backward(winners)


def _place_backward(ctx: Any, grad: Tensor) -> Gradients:
    return {"source": take_winners(grad, *ctx.saved_tensors)}


@library_op("place_at_winners", fake=_fake_rows, save=_save_winners, backward=_place_backward)
def _place(
    source: Tensor, winners: Tensor, groups: Tensor, by_pointers: bool, length: int
) -> Tensor:
    return native().place_at_winners(*dense(source, winners, groups), by_pointers, length)
