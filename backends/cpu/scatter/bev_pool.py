"""BEV pooling and its transpose in C++. Each is the other's derivative, to every order."""

from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("bev_pool")
def bev_pool(
    features: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, count: int
) -> Tensor:
    runs = cells.long(), starts.long(), lengths.long()
    return _pool_runs(widen(features), *runs, count, False).to(features.dtype)


@backend.kernel("bev_unpool")
def bev_unpool(
    pooled: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, points: int
) -> Tensor:
    runs = cells.long(), starts.long(), lengths.long()
    return _pool_runs(widen(pooled), *runs, points, True).to(pooled.dtype)


def _save(
    ctx: Any, values: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, spread: bool
) -> None:
    ctx.rows, ctx.spread = values.shape[0], spread
    ctx.save_for_backward(cells, starts, lengths)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    cells, starts, lengths = ctx.saved_tensors
    return {"values": _pool_runs(grad, cells, starts, lengths, ctx.rows, not ctx.spread)}


def _fake(values: Tensor, rows: int) -> Tensor:
    return values.new_empty(rows, values.shape[1])


@library_op("pool_runs", fake=_fake, save=_save, backward=_backward)
def _pool_runs(
    values: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, rows: int, spread: bool
) -> Tensor:
    return native().pool_runs(*dense(values, cells, starts, lengths), rows, spread)
