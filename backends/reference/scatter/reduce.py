"""Reduces groups of a matrix's rows, as `compat._ops.scatter.reduce` states."""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends._shared.scatter.reduce import (
    PICKS,
    Reduced,
    as_scatter,
    first_largest_by,
    group_sizes,
    ranks_of,
    take_winners,
)
from compat.backends._shared.scatter.segments import (
    has_scatter_reduce,
    largest_in_runs,
    raise_to_largest,
)
from compat.backends.reference import backend


@backend.kernel("scatter_reduce")
def scatter_reduce(src: Tensor, index: Tensor, count: int, reduction: str) -> Reduced:
    """Reduce the rows of `src` into `count` groups. `index` has each row's, as int64.

    `src` may hold integers, but not for a mean. The winners are int64, or `None`.
    """
    if reduction in PICKS:
        winners = _first_largest(ranks_of(src, reduction), index, count)
        return take_winners(src, winners), winners
    rows = widen(src) if src.is_floating_point() else src
    # Unlike `index_add`, this does not keep the rows for backward.
    places = index[:, None].expand_as(rows)
    values = rows.new_zeros(count, rows.shape[1]).scatter_add(0, places, rows)
    if reduction == "mean":
        values = values / group_sizes(index, count).clamp(min=1)[:, None]
    return values.to(src.dtype), None


@backend.kernel("segment_reduce")
def segment_reduce(src: Tensor, indptr: Tensor, reduction: str) -> Reduced:
    """Reduce the rows of `src` from each of the int64 pointers up to the next."""
    return as_scatter(scatter_reduce, src, indptr, reduction)


@backend.kernel("scatter_product")
def scatter_product(src: AtLeastFloat32, index: Tensor, count: int) -> Tensor:
    """Multiply the rows of `src` in each of `count` groups."""
    return _products(widen(src) if src.is_floating_point() else src, index, count).to(src.dtype)


def _first_largest(ranks: Tensor, index: Tensor, count: int) -> Tensor:
    """Return each group's first largest row that is over -inf, or else the number of rows."""
    if ranks.numel() == 0:
        return index.new_full((count, ranks.shape[1]), ranks.shape[0])
    if has_scatter_reduce(ranks.device) or torch.compiler.is_compiling():
        return first_largest_by(raise_to_largest, ranks, index, count)
    return _first_largest_by_sorting(ranks, index, count)


def _first_largest_by_sorting(ranks: Tensor, index: Tensor, count: int) -> Tensor:
    """Do the same with one wait, for the groups' sizes, in place of many passes over the rows."""
    sizes = group_sizes(index, count).cpu().long()
    (filled,) = sizes.nonzero(as_tuple=True)
    found = largest_in_runs(ranks, _sorted(index, count)[1], sizes[filled])
    found = torch.where(ranks.gather(0, found) > -torch.inf, found, len(ranks))
    winners = index.new_full((count, ranks.shape[1]), len(ranks))
    return winners.index_copy_(0, filled.to(index.device), found)


def _sorted(index: Tensor, count: int) -> tuple[Tensor, Tensor]:
    # An NPU's vector cores sort only floats.
    keys, order = (index.float() if count <= 2**24 else index).sort(stable=True)
    return keys, order


def _products(rows: Tensor, index: Tensor, count: int) -> Tensor:
    ones = rows.new_ones(count, rows.shape[1])
    if has_scatter_reduce(rows.device):
        return ones.scatter_reduce(0, index[:, None].expand_as(rows), rows, "prod")
    # In each round, a row takes on the product of twice as many of those before it in its group.
    keys, order = _sorted(index, count)
    running, reach = rows.index_select(0, order), 1
    while reach < len(rows):
        factors = torch.where((keys[reach:] == keys[:-reach])[:, None], running[:-reach], 1)
        running, reach = torch.cat([running[:reach], running[reach:] * factors]), 2 * reach
    sizes = group_sizes(index, count)
    last = torch.where(sizes > 0, sizes.cumsum(0, dtype=torch.int32), 0)
    return torch.cat([rows.new_ones(1, rows.shape[1]), running]).index_select(0, last)
