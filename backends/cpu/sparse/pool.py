from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.sparse.geometry import LIMITS, grid_is_too_large, reverse, tables_of
from compat.backends.geometry import Geometry


def _declines(features: Tensor, geometry: Geometry) -> Iterator[str]:
    return grid_is_too_large(geometry)


@backend.kernel("sparse_max_pool", declines=_declines, limits=LIMITS)
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    return _pool(widen(features), True, tables_of(geometry).pairs).to(features.dtype)


@backend.kernel("sparse_avg_pool", declines=_declines, limits=LIMITS)
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    wide, pairs = widen(features), tables_of(geometry).pairs
    counts = _pool(wide.new_ones(wide.shape[0], 1), False, pairs)
    return (_pool(wide, False, pairs) / counts).to(features.dtype)


def _save_pool(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, largest, pairs = inputs
    ctx.save_for_backward(*((features, output) if largest else (None, None)), *pairs)


def _pool_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    features, largest, *pairs = ctx.saved_tensors
    if largest is None:
        spread = _pool(grad, False, reverse(pairs))
    else:
        spread = _sum_where_equal(grad, largest, features, reverse(pairs))
    return spread, None, [None] * len(pairs)


def _save_marks(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1], inputs[2], *inputs[3])


def _sum_where_equal_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    source_marks, target_marks, *pairs = ctx.saved_tensors
    spread = _sum_where_equal(grad, target_marks, source_marks, reverse(pairs))
    return spread, None, None, [None] * len(pairs)


def _fake(features: Tensor, *others: Any) -> Tensor:
    pairs = others[-1]
    return features.new_empty(pairs[-1].shape[0], features.shape[1])


@library_op("sparse_pool", fake=_fake, save=_save_pool, backward=_pool_backward)
def _pool(features: Tensor, largest: bool, pairs: Sequence[Tensor]) -> Tensor:
    return native().sparse_pool(features.contiguous(), largest, *pairs)


@library_op(
    "sparse_sum_where_equal", fake=_fake, save=_save_marks, backward=_sum_where_equal_backward
)
def _sum_where_equal(
    values: Tensor, source_marks: Tensor, target_marks: Tensor, pairs: Sequence[Tensor]
) -> Tensor:
    operands = values.contiguous(), source_marks.contiguous(), target_marks.contiguous()
    return native().sparse_sum_where_equal(*operands, *pairs)
