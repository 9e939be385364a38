"""The experts' products and permutations as torch_npu states them."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._ops._checks.settings import check_choice, whole_number
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat._ops.experts.linear import Settings, grouped_linear
from compat._ops.experts.matmul import grouped_matmul, grouped_weight_gradient
from compat._ops.experts.padding import Splits, read_splits
from compat._ops.experts.sorting import sort_tokens, unsort_tokens
from compat.backends._shared.experts.groups import Groups, Matrices


def group_sizes(group_list: Splits, are_sizes: bool) -> list[int]:
    """Return the groups' sizes, from themselves or from their running totals."""
    given = read_splits("group_list", group_list, len(group_list))
    if not are_sizes and sorted(given) != given:
        raise ValueError(f"group_list must hold running totals, but is {given}")
    return given if are_sizes else [end - start for start, end in pairwise([0, *given])]


def products_by_rows(
    x: Tensor, weight: Sequence[Tensor], bias: Sequence[Tensor], sizes: list[int]
) -> Tensor:
    """Return each group of the rows of `x` times its matrix `[in, out]`, plus its bias.

    The matrices and the biases are each a list, or a list of one stack. Rows past the groups are 0.
    """
    check_floats("x", x, "rows", "in")
    matrices = _unstacked("weight", weight, len(sizes), x, x.shape[1], "out")
    biases = _unstacked("bias", bias, len(sizes), x, matrices[0].shape[1]) if bias else []
    if any(each.dtype != x.dtype for each in matrices):
        raise TypeError(f"weight must have the dtype of x, {x.dtype}, not {matrices[0].dtype}")
    rows = _leading_rows(x, sizes)
    if torch.is_grad_enabled() and any(each.requires_grad for each in (x, *matrices, *biases)):
        with torch.autocast(x.device.type, enabled=False):
            y = grouped_linear(rows, sizes, [each.T for each in matrices], biases, Settings())
    else:
        # Programs pass the matrices in one order for forward, and in the other for backward.
        is_by_inputs = not all(each.T.is_contiguous() for each in matrices)
        held = [
            each.detach().contiguous() if is_by_inputs else each.T.detach() for each in matrices
        ]
        stack = torch.stack(biases).to(x.dtype) if biases else None
        y = grouped_matmul(rows.detach(), Matrices(held, is_by_inputs), Groups(sizes), stack)
    return y if len(y) == len(x) else pad(y, (0, 0, 0, len(x) - len(y)))


def products_by_terms(x: Tensor, weight: Tensor, sizes: list[int]) -> Tensor:
    """Return `[groups, m, n]`, the products of `[m, k]` and `[k, n]` over each group of k."""
    check_floats("x", x, "m", "k")
    check_floats("weight", weight, x.shape[1], "n")
    check_same_device(x=x, weight=weight)
    right, left = (_leading_rows(each.detach(), sizes) for each in (weight.to(x.dtype), x.T))
    return grouped_weight_gradient(right.contiguous(), left.contiguous(), Groups(sizes), x.dtype)


def _leading_rows(x: Tensor, sizes: list[int]) -> Tensor:
    if not sizes or sum(sizes) > len(x):
        raise ValueError(f"group_list must have groups within {len(x)} rows, but has {sizes}")
    return x[: sum(sizes)]


def _unstacked(
    name: str, given: Sequence[Tensor], count: int, x: Tensor, *shape: int | str
) -> list[Tensor]:
    for each in given:
        check_floating(name, each)
        check_same_device(x=x, **{name: each})
    parts = list(given[0] if len(given) == 1 and given[0].dim() > len(shape) else given)
    if len(parts) != count or not parts:
        raise ValueError(f"{name} must have a part for each of {count} groups, not {len(parts)}")
    check_shape(name, parts[0], *shape)
    for part in parts:
        check_shape(name, part, *parts[0].shape)
    return parts


def permute_tokens(tokens: Tensor, indices: Tensor, kept: int | None) -> tuple[Tensor, Tensor]:
    """Return copies of the tokens in their experts' order, cut as `[:kept]`, and each one's row.

    `None` and 0 keep them all.
    """
    check_integer("indices", indices)
    check_choice("the number of axes of indices", indices.dim(), (1, 2))
    whole_number("num_out_tokens", kept or 0, -(2**31))
    rows = len(range(indices.numel())[: kept or None])
    choices = indices[:, None] if indices.dim() == 1 else indices
    copies, _, places = sort_tokens(tokens, None, choices, rows, "index")
    return copies[:rows], places.flatten()


def unpermute_tokens(rows: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Tensor:
    """Return the sum of each token's `rows`, times `probs`. It waits to check the indices."""
    check_integer("sorted_indices", sorted_indices)
    if probs is not None:
        check_floats("probs", probs, "tokens", "choices")
    check_shape("sorted_indices", sorted_indices, "rows" if probs is None else probs.numel())
    count = len(sorted_indices)
    uses = sorted_indices.new_zeros(count + 2)
    uses.index_add_(0, sorted_indices.clamp(-1, count) + 1, torch.ones_like(sorted_indices))
    if not uses[1:-1].all():
        raise ValueError(f"sorted_indices must hold each of 0 to {count - 1} once")
    places = sorted_indices.int().reshape((count, 1) if probs is None else probs.shape)
    return unsort_tokens(rows, places, probs, None, "index", None)
