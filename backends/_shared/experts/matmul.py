"""The grouped products as one of torch's for each expert, written straight into the result."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends._shared.experts.groups import Groups, Matrices

_linear: Callable[..., Tensor] = torch.nn.functional.linear  # Its stub leaves out `out`.


def product_by_expert(x: Tensor, weights: Matrices, groups: Groups, bias: Tensor | None) -> Tensor:
    """Return `grouped_matmul`'s result. An expert without rows costs nothing."""
    y = x.new_empty(len(x), weights.outputs)
    inputs, outputs = x.split_with_sizes(groups.sizes), y.split_with_sizes(groups.sizes)
    biases = [None] * len(inputs) if bias is None else bias.unbind()
    experts = zip(groups.sizes, inputs, weights.tensors, biases, outputs, strict=True)
    for size, rows, weight, own_bias, out in experts:
        if not size:
            continue
        if weight.dtype != x.dtype:  # A check on the host widens only the tensors.
            weight = weight.to(x.dtype)
        if not weights.transposed:
            _linear(rows, weight, own_bias, out=out)
        elif own_bias is None:
            torch.mm(rows, weight, out=out)
        else:
            torch.addmm(own_bias, rows, weight, out=out)
    return y


def gradient_by_expert(x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype) -> Tensor:
    """Return `grouped_weight_gradient`'s result."""
    wide = torch.promote_types(x.dtype, dtype)
    result = x.new_empty(len(groups.sizes), grad.shape[1], x.shape[1], dtype=wide)
    x, grad = x.to(wide), grad.to(wide)
    lefts, rights = grad.t().split_with_sizes(groups.sizes, 1), x.split_with_sizes(groups.sizes)
    for size, left, right, out in zip(groups.sizes, lefts, rights, result.unbind(), strict=True):
        if size:
            torch.mm(left, right, out=out)
        else:
            out.zero_()
    return result.to(dtype)
