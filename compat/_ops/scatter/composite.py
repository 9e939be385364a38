"""Softmax, its kin and the standard deviation, over the groups of `scatter_reduce`.

The arguments mean what they do there. Each function works in float32 or float64, and rounds once.
"""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_tensor
from compat._ops.scatter._groups import Groups, check_numbers
from compat._ops.scatter.reduce import reduce_rows

_ADDED_TO_THE_COUNT = 1e-6  # By torch_scatter, in a standard deviation.


def group_softmax(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> Tensor:
    """Return the softmax of `src` within each group, in the shape of `src`."""
    groups, scores = _below_the_largest(src, index, dim, dim_size)
    powers = scores.exp()
    shares = powers / groups.spread(reduce_rows(powers, groups, "sum"))
    return groups.result(shares.to(src.dtype), src.shape[groups.layout.dim])


def group_log_softmax(
    src: Tensor, index: Tensor, dim: int, eps: float, dim_size: int | None
) -> Tensor:
    """Return the logarithm of `group_softmax`, with `eps` added to each group's sum."""
    groups, scores = _below_the_largest(src, index, dim, dim_size)
    logs = scores - groups.spread((reduce_rows(scores.exp(), groups, "sum") + eps).log())
    return groups.result(logs.to(src.dtype), src.shape[groups.layout.dim])


def _below_the_largest(
    src: Tensor, index: Tensor, dim: int, dim_size: int | None
) -> tuple[Groups, Tensor]:
    _check_scores(src)
    groups = Groups(src, index, dim, None, dim_size)
    rows = widen(groups.layout.to_rows(src))
    return groups, rows - groups.spread(reduce_rows(rows.detach(), groups, "max"))


def _check_scores(src: Tensor) -> None:
    check_tensor("src", src)
    if not src.is_floating_point():  # torch_scatter raises this class.
        raise ValueError(f"src must have a floating dtype, not {src.dtype}")
    check_numbers(src)


def group_logsumexp(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, eps: float
) -> Tensor:
    """Return the logarithm of each group's sum of exponentials, to which `eps` is added.

    NaN counts as -inf, and a group of nothing else gives 0. The values of `out` join their groups.
    """
    _check_scores(src)
    groups = Groups(src, index, dim, out, dim_size)
    rows = _finite_or_lowest(groups.layout.to_rows(src))
    largest = reduce_rows(rows.detach(), groups, "max")
    sums = reduce_rows((rows - groups.spread(largest)).exp(), groups, "sum")
    is_empty = sums == 0
    logs = (sums.masked_fill(is_empty, 1) + eps).log() + largest
    if out is None:
        return groups.result(logs.masked_fill(is_empty, 0).to(src.dtype))
    held = _finite_or_lowest(groups.layout.to_rows(out))
    joined = torch.where(is_empty, held, torch.logaddexp(held, logs))
    return out.copy_(groups.result(joined.masked_fill(joined == -torch.inf, 0)))


def _finite_or_lowest(rows: Tensor) -> Tensor:
    """Return a wide copy with -inf for NaN, and the largest number of its dtype for inf."""
    return widen(rows.clone()).nan_to_num(-torch.inf, torch.finfo(rows.dtype).max, -torch.inf)


def group_std(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool
) -> Tensor:
    """Return each group's standard deviation. Where it is 0, so is its gradient.

    The squared deviations are added to `out`, if it is given, and the result is a new tensor.
    """
    check_numbers(src)
    if not src.is_floating_point():
        src = src.to(torch.get_default_dtype())
    groups = Groups(src, index, dim, out, dim_size)
    rows = widen(groups.layout.to_rows(src))
    deviations = rows - groups.spread(reduce_rows(rows, groups, "mean"))
    squares = reduce_rows(deviations.square(), groups, "sum")
    if out is not None:
        squares = squares + groups.layout.to_rows(out)
        out.copy_(groups.result(squares))
    freedom = (groups.sizes() - int(unbiased)).clamp(min=1).to(rows.dtype)
    variances = squares / (freedom + _ADDED_TO_THE_COUNT)
    is_flat = variances == 0
    return groups.result(
        variances.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0).to(src.dtype)
    )
