"""Sparse convolution. It is bilinear, so two C++ kernels give its derivatives of every order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, has_bfloat16_dot, native
from compat.backends.cpu.sparse.geometry import LIMITS, grid_is_too_large, reverse, tables_of
from compat.backends.geometry import Geometry


@backend.kernel(
    "sparse_conv",
    declines=lambda features, weight, bias, geometry, _: grid_is_too_large(geometry),
    limits=LIMITS,
)
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    pairs = tables_of(geometry).pairs
    return _conv(features, weight.flatten(1, -2), bias, reverse(pairs) if inverse else pairs)


def _uses_dot_products(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype == torch.bfloat16 and has_bfloat16_dot()


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], *inputs[-1])


def _conv_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    features, weight, *pairs = ctx.saved_tensors
    wants_features, wants_weight, wants_bias, _ = ctx.needs_input_grad
    grad = grad.contiguous()
    return (
        _conv(grad, weight.transpose(0, 2), None, reverse(pairs)) if wants_features else None,
        _weight_grad(features, grad, pairs) if wants_weight else None,
        _column_sums(grad) if wants_bias else None,
        [None] * len(pairs),
    )


def _weight_grad_backward(ctx: Any, weight: Tensor) -> tuple[Any, ...]:
    features, grad, *pairs = ctx.saved_tensors
    return (
        _conv(grad, weight.transpose(0, 2), None, reverse(pairs)),
        _conv(features, weight, None, pairs),
        [None] * len(pairs),
    )


def _save_rows(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]


def _fake_conv(features: Tensor, weight: Tensor, _: object, pairs: Sequence[Tensor]) -> Tensor:
    return features.new_empty(pairs[-1].shape[0], weight.shape[0])


@library_op("sparse_conv", fake=_fake_conv, save=_save_operands, backward=_conv_backward)
def _conv(features: Tensor, weight: Tensor, bias: Tensor | None, pairs: Sequence[Tensor]) -> Tensor:
    bias = None if bias is None else widen(bias).contiguous()
    rows = features.contiguous()
    # A dot product reads two channels as one aligned word.
    has_whole_words = rows.shape[1] % 2 == 0 and rows.data_ptr() % 4 == 0
    if not (has_whole_words and _uses_dot_products(features, weight)):
        rows = widen(rows)
    return native().sparse_conv(rows, widen(weight), bias, *pairs, features.dtype)


def _fake_weight_grad(features: Tensor, grad: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    return features.new_empty(grad.shape[1], pairs[0].shape[0] - 1, features.shape[1])


@library_op(
    "sparse_conv_weight_grad",
    fake=_fake_weight_grad,
    save=_save_operands,
    backward=_weight_grad_backward,
)
def _weight_grad(features: Tensor, grad: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    operands, dots = dense(features, grad), _uses_dot_products(features, grad)
    return native().sparse_conv_weight_grad(*operands, *pairs, dots).to(features.dtype)


@library_op(
    "column_sums",
    fake=lambda matrix: matrix.new_empty(matrix.shape[1]),
    save=_save_rows,
    backward=lambda ctx, grad: (grad.expand(ctx.rows, -1),),
)
def _column_sums(matrix: Tensor) -> Tensor:
    """Torch's own sum depends on the thread count."""
    return native().column_sums(widen(matrix).contiguous()).to(matrix.dtype)
