"""Grouping of rows and its transpose in C++. Each is the other's derivative, to every order."""

from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("group_rows")
def group_rows(features: Tensor, rows: Tensor) -> Tensor:
    return _group(widen(features), rows.int()).to(features.dtype)


@backend.kernel("ungroup_rows")
def ungroup_rows(grouped: Tensor, rows: Tensor, points: int) -> Tensor:
    return _ungroup(widen(grouped), rows.int(), points).to(grouped.dtype)


def _save(ctx: Any, values: Tensor, rows: Tensor) -> None:
    ctx.length = values.shape[0]
    ctx.save_for_backward(rows)


def _group_backward(ctx: Any, grad: Tensor) -> Gradients:
    return {"values": _ungroup(grad, ctx.saved_tensors[0], ctx.length)}


def _ungroup_backward(ctx: Any, grad: Tensor) -> Gradients:
    return {"values": _group(grad, ctx.saved_tensors[0])}


def _fake_groups(values: Tensor, rows: Tensor) -> Tensor:
    return values.new_empty(rows.shape[0], values.shape[1], rows.shape[1])


def _fake_sums(values: Tensor, points: int) -> Tensor:
    return values.new_empty(points, values.shape[1])


@library_op("group_rows", fake=_fake_groups, save=_save, backward=_group_backward)
def _group(values: Tensor, rows: Tensor) -> Tensor:
    return native().group_rows(*dense(values, rows))


@library_op("ungroup_rows", fake=_fake_sums, save=_save, backward=_ungroup_backward)
def _ungroup(values: Tensor, rows: Tensor, points: int) -> Tensor:
    return native().ungroup_rows(*dense(values, rows), points)
