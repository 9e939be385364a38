"""Sparse max and average pooling in C++, with derivatives of every order."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.sparse.geometry import GEOMETRY_LIMIT, reverse, tables_of, target_count
from compat.backends.geometry import Geometry


@backend.kernel("sparse_max_pool", limits=[GEOMETRY_LIMIT])
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    return _pool(widen(features), True, tables_of(geometry).pairs).to(features.dtype)


@backend.kernel("sparse_avg_pool", limits=[GEOMETRY_LIMIT])
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    wide, pairs = widen(features), tables_of(geometry).pairs
    counts = _pool(wide.new_ones(wide.shape[0], 1), False, pairs)
    return (_pool(wide, False, pairs) / counts).to(features.dtype)


def _save_pool(
    ctx: Any, result: Tensor, features: Tensor, largest: bool, pairs: Sequence[Tensor]
) -> None:
    if largest:
        ctx.save_for_backward(features, result, *pairs)
    else:
        ctx.save_for_backward(None, None, *pairs)


def _pool_backward(ctx: Any, grad: Tensor) -> Gradients:
    features, maxima, *pairs = ctx.saved_tensors
    if maxima is None:
        return {"features": _pool(grad, False, reverse(pairs))}
    return {"features": _sum_where_equal(grad, maxima, features, reverse(pairs))}


def _save_marks(
    ctx: Any, source_marks: Tensor, target_marks: Tensor, pairs: Sequence[Tensor]
) -> None:
    ctx.save_for_backward(source_marks, target_marks, *pairs)


def _sum_where_equal_backward(ctx: Any, grad: Tensor) -> Gradients:
    source_marks, target_marks, *pairs = ctx.saved_tensors
    return {"features": _sum_where_equal(grad, target_marks, source_marks, reverse(pairs))}


def _fake(features: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    return features.new_empty(target_count(pairs), features.shape[1])


@library_op("sparse_pool", fake=_fake, save=_save_pool, backward=_pool_backward)
def _pool(features: Tensor, largest: bool, pairs: Sequence[Tensor]) -> Tensor:
    return native().sparse_pool(features.contiguous(), largest, *pairs)


@library_op(
    "sparse_sum_where_equal", fake=_fake, save=_save_marks, backward=_sum_where_equal_backward
)
def _sum_where_equal(
    features: Tensor, source_marks: Tensor, target_marks: Tensor, pairs: Sequence[Tensor]
) -> Tensor:
    """Return each target's sum over those of its sources whose mark equals its own."""
    operands = features.contiguous(), source_marks.contiguous(), target_marks.contiguous()
    return native().sparse_sum_where_equal(*operands, *pairs)
