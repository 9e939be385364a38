"""Sparse convolution. It is bilinear, so two C++ kernels give its derivatives of every order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, has_bfloat16_dot, native
from compat.backends.cpu.sparse.geometry import (
    GEOMETRY_LIMIT,
    reverse,
    tables_of,
    tap_count,
    target_count,
)
from compat.backends.geometry import Geometry


@backend.kernel("sparse_conv", limits=[GEOMETRY_LIMIT])
def sparse_conv(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, inverse: bool
) -> Tensor:
    pairs = tables_of(geometry).pairs
    return _conv(features, weight.flatten(1, -2), bias, reverse(pairs) if inverse else pairs)


def _uses_dot_products(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype == torch.bfloat16 and has_bfloat16_dot()


def _save_conv(ctx: Any, features: Tensor, weight: Tensor, pairs: Sequence[Tensor]) -> None:
    ctx.save_for_backward(features, weight, *pairs)


def _conv_backward(
    ctx: Any, grad: Tensor, needs_features: bool, needs_weight: bool, needs_bias: bool
) -> Gradients:
    features, weight, *pairs = ctx.saved_tensors
    grad = grad.contiguous()
    gradients: Gradients = {}
    if needs_features:
        gradients["features"] = _conv(grad, weight.transpose(0, 2), None, reverse(pairs))
    if needs_weight:
        gradients["weight"] = _weight_grad(features, grad, pairs)
    if needs_bias:
        gradients["bias"] = _column_sums(grad)
    return gradients


def _fake_conv(features: Tensor, weight: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    return features.new_empty(target_count(pairs), weight.shape[0])


@library_op("sparse_conv", fake=_fake_conv, save=_save_conv, backward=_conv_backward)
def _conv(features: Tensor, weight: Tensor, bias: Tensor | None, pairs: Sequence[Tensor]) -> Tensor:
    bias = None if bias is None else widen(bias).contiguous()
    rows = features.contiguous()
    # A dot product reads two channels as one aligned word.
    has_whole_words = rows.shape[1] % 2 == 0 and rows.data_ptr() % 4 == 0
    if not (has_whole_words and _uses_dot_products(features, weight)):
        rows = widen(rows)
    return native().sparse_conv(rows, widen(weight), bias, *pairs, features.dtype)


def _save_weight_grad(ctx: Any, features: Tensor, grad: Tensor, pairs: Sequence[Tensor]) -> None:
    ctx.save_for_backward(features, grad, *pairs)


def _weight_grad_backward(ctx: Any, weight: Tensor) -> Gradients:
    """Return second derivatives. What comes in has a weight's shape, and is used as one."""
    features, grad, *pairs = ctx.saved_tensors
    return {
        "features": _conv(grad, weight.transpose(0, 2), None, reverse(pairs)),
        "grad": _conv(features, weight, None, pairs),
    }


def _fake_weight_grad(features: Tensor, grad: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    return features.new_empty(grad.shape[1], tap_count(pairs), features.shape[1])


@library_op(
    "sparse_conv_weight_grad",
    fake=_fake_weight_grad,
    save=_save_weight_grad,
    backward=_weight_grad_backward,
)
def _weight_grad(features: Tensor, grad: Tensor, pairs: Sequence[Tensor]) -> Tensor:
    operands, dots = dense(features, grad), _uses_dot_products(features, grad)
    return native().sparse_conv_weight_grad(*operands, *pairs, dots).to(features.dtype)


def _save_rows(ctx: Any, matrix: Tensor) -> None:
    ctx.rows = matrix.shape[0]


@library_op(
    "column_sums",
    fake=lambda matrix: matrix.new_empty(matrix.shape[1]),
    save=_save_rows,
    backward=lambda ctx, grad: {"matrix": grad.expand(ctx.rows, -1)},
)
def _column_sums(matrix: Tensor) -> Tensor:
    """Return each column's sum, with the same bits at any thread count, unlike torch's."""
    return native().column_sums(widen(matrix).contiguous()).to(matrix.dtype)
