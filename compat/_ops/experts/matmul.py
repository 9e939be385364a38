"""The products of a linear layer that has a weight for each expert. They have no gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat.backends._shared.experts.groups import Groups, Matrices
from compat.dispatch import Draw, Form, Op, Work

_Sample = Callable[[Draw], tuple[Any, ...]]
_UNEVEN = (5, 0, 17, 1, 0)


def _values(draw: Draw, *shape: int) -> Tensor:
    return draw.floats(draw.raw_normal(*shape), grad=False)


def _product_sample(sizes: tuple[int, ...], inner: int, outer: int, backward: bool) -> _Sample:
    def make(draw: Draw) -> tuple[Any, ...]:
        shape = (inner, outer) if backward else (outer, inner)
        weights = Matrices([_values(draw, *shape) for _ in sizes], transposed=backward)
        bias = None if backward else _values(draw, len(sizes), outer)
        return _values(draw, inner, sum(sizes)).T, weights, Groups(sizes), bias

    return make


def _gradient_sample(sizes: tuple[int, ...], inner: int, outer: int, wide: bool) -> _Sample:
    def make(draw: Draw) -> tuple[Any, ...]:
        x, grad = _values(draw, sum(sizes), inner), _values(draw, outer, sum(sizes)).T
        return x, grad, Groups(sizes), working_dtype(x.dtype) if wide else x.dtype

    return make


_matmul = Op[Tensor](
    "grouped_matmul",
    Form("x[rows In] bias[Experts Out] -> [rows Out]", cut="rows Out", products="rows In Out"),
)
_weight_gradient = Op[Tensor](
    "grouped_weight_gradient",
    Form("x[rows In] grad[rows Out] -> [Experts Out In]", cut="Out In", products="rows In Out"),
)


@_matmul.define(
    {
        "plain": _product_sample(_UNEVEN, 24, 16, False),
        "backward": _product_sample(_UNEVEN, 16, 40, True),
        "odd": _product_sample((3, 4), 7, 5, False),
        "one_row": _product_sample((1,), 8, 8, False),
    },
    work=lambda x, result: Work(x.numel() * result.shape[1]),
)
def grouped_matmul(x: Tensor, weights: Matrices, groups: Groups, bias: Tensor | None) -> Tensor:
    """Return each expert's rows of `x`, `[rows, in]`, times its matrix, plus its row of `bias`."""
    if not len(x):  # A rank may get no token, and no vendor's kernel takes that.
        return x.new_empty(0, weights.outputs)
    return _matmul.dispatch(x, weights, groups, bias)


@_weight_gradient.define(
    {
        "plain": _gradient_sample(_UNEVEN, 24, 16, False),
        "wide": _gradient_sample(_UNEVEN, 16, 40, True),
        "odd": _gradient_sample((3, 4), 7, 5, False),
        "one_row": _gradient_sample((1,), 8, 8, False),
    },
    work=lambda x, grad: Work(x.numel() * grad.shape[1]),
)
def grouped_weight_gradient(x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype) -> Tensor:
    """Return `grad.T @ x` over each expert's rows, as `[experts, out, in]` in `dtype`."""
    if not len(x):
        return x.new_zeros(len(groups.sizes), grad.shape[1], x.shape[1], dtype=dtype)
    return _weight_gradient.dispatch(x, grad, groups, dtype)
