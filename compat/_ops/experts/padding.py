"""Checks the experts' numbers of rows, and pads each expert's rows with zeros."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import refuse_onnx
from compat._ops._checks.tensors import check_tensor
from compat._ops._joining import join

Splits = Sequence[int] | Tensor


def read_splits(name: str, splits: Splits, count: int) -> list[int]:
    """Return `count` sizes as Python's integers. A tensor on an accelerator costs one wait."""
    if isinstance(splits, Tensor):
        refuse_onnx(f"reading of {name}")
    try:
        given = splits.tolist() if isinstance(splits, Tensor) else splits
        sizes = list(map(operator.index, given))
    except TypeError:
        raise TypeError(f"{name} must be a list or a vector of integers, not {splits!r}") from None
    if len(sizes) != count:
        raise ValueError(f"{name} must have {count} sizes, but has {len(sizes)}: {sizes}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"{name} must not be negative, but is {sizes}")
    return sizes


def as_rows(x: Tensor, name: str, sizes: Sequence[int]) -> Tensor:
    """Return `x` as `[rows, features]`, once the `sizes` are known to add up to its rows."""
    check_tensor("inp", x)
    if not x.dim():
        raise ValueError("inp must have an axis of features, but is a scalar")
    rows = math.prod(x.shape[:-1])
    if sum(sizes) != rows:
        raise ValueError(
            f"{name} must add up to the {rows} rows of inp, which is {list(x.shape)}, "
            f"but {list(sizes)} add up to {sum(sizes)}"
        )
    return x if x.dim() == 2 else x.reshape(rows, x.shape[-1])


def rounded_up(sizes: Sequence[int], multiple: int) -> list[int]:
    """Return each size, raised to the next multiple."""
    return [size + -size % multiple for size in sizes]


def resize_groups(x: Tensor, sizes: Sequence[int], new_sizes: Sequence[int]) -> Tensor:
    """Cut each group of the rows of `x` to its new size, or fill it up with rows of zeros."""
    if list(sizes) == list(new_sizes):
        return x
    resized: Tensor = _Resize.apply(x, sizes, new_sizes)  # type: ignore[no-untyped-call]
    return resized


class _Resize(torch.autograd.Function):
    """One copy each way. Autograd's own derivative would make a call for each group."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: Sequence[int], new_sizes: Sequence[int]) -> Tensor:
        ctx.way_back = new_sizes, sizes
        gains = [new - old for old, new in zip(sizes, new_sizes, strict=True)]
        zeros = x.new_zeros(max(*gains, 0), x.shape[1])
        pieces = []
        for group, new_size, gain in zip(x.split_with_sizes(sizes), new_sizes, gains, strict=True):
            pieces += [group, zeros[:gain]] if gain > 0 else [group[:new_size]]
        return join(pieces)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return resize_groups(grad, *ctx.way_back), None, None
