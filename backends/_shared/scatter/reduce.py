"""The parts of `scatter_reduce` and `segment_reduce` that any device can run in plain torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.exporting import added_rows
from compat._base.torch_private import is_transformed
from compat.backends import Limit
from compat.backends._shared.scatter.segments import take_by_column

# The values, and for "min" and "max" the winners.
Reduced = tuple[Tensor, Tensor | None]

PICKS = ("min", "max")
# torch_scatter's sums are plain torch, so programs use them under any transform.
UNTRANSFORMED = Limit("a call outside torch.func and forward-mode AD", lambda: not is_transformed())


def group_sizes(index: Tensor, count: int) -> Tensor:
    """Return how often each number below `count` is in `index`, as int32, without a wait."""
    ones = torch.ones_like(index, dtype=torch.int32)
    return added_rows(ones.new_zeros(count), index, ones)


def segments_of_rows(indptr: Tensor, rows: int) -> Tensor:
    """Return for each of `rows` rows how many pointers lie at or before it, as int64."""
    return group_sizes(indptr, rows + 1)[:rows].cumsum(0, dtype=torch.int32).long()


def as_scatter(
    scatter: Callable[[Tensor, Tensor, int, str], Reduced],
    src: Tensor,
    indptr: Tensor,
    reduction: str,
) -> Reduced:
    """Do `segment_reduce` by a kernel of `scatter_reduce`.

    The rows before the first pointer and after the last have a spare group each.
    """
    index = segments_of_rows(indptr, src.shape[0])
    values, winners = scatter(src, index, indptr.shape[0] + 1, reduction)
    return values[1:-1], None if winners is None else winners[1:-1]


def ranks_of(src: Tensor, reduction: str) -> Tensor:
    """Return values whose largest is the winner of a "min" or a "max". NaN becomes -inf."""
    values = src.detach()
    if not values.is_floating_point():
        return values if reduction == "max" else ~values  # To negate could overflow.
    signed = values if reduction == "max" else -values
    return signed.nan_to_num(-torch.inf, torch.inf, -torch.inf)


def take_winners(src: Tensor, winners: Tensor) -> Tensor:
    """Return the winning values of `src`, with their gradient, and 0 where there is no winner."""
    rows = src.shape[0]
    if rows == 0:
        return src.sum(0, dtype=src.dtype).expand_as(winners).clone()
    return torch.where(winners < rows, take_by_column(src, winners.clamp(max=rows - 1)), 0)


def first_largest_by(
    raise_floor: Callable[[Tensor, Tensor, Tensor], Tensor],
    ranks: Tensor,
    index: Tensor,
    count: int,
) -> Tensor:
    """Return each group's first largest row that is over -inf, or else the number of rows.

    `raise_floor` does what `raise_to_largest` does.
    """
    rows, shape = ranks.shape[0], (count, ranks.shape[1])
    lowest = -torch.inf if ranks.is_floating_point() else torch.iinfo(ranks.dtype).min
    largest = raise_floor(ranks.new_full(shape, lowest), ranks, index)
    wins = (ranks == largest.index_select(0, index)) & (ranks > -torch.inf)
    from_end = torch.arange(rows, 0, -1, dtype=torch.int32, device=ranks.device)
    return rows - raise_floor(from_end.new_zeros(shape), wins * from_end[:, None], index).long()


def sum_by(
    call: Callable[[Tensor], Tensor], spread: Callable[[Tensor], Tensor], src: Tensor
) -> Tensor:
    """Return a vendor's sums or means, `call(src)`, whose gradient is `spread(grad)`.

    With `spread` in plain torch, they have derivatives of every order.
    """
    result: Tensor = _VendorSums.apply(call, spread, src)  # type: ignore[no-untyped-call]
    return result


class _VendorSums(torch.autograd.Function):
    """Runs a vendor's call, and plain torch for its gradient."""

    @staticmethod
    def forward(ctx: Any, call: Any, spread: Any, src: Tensor) -> Any:
        ctx.spread = spread
        return call(src.detach().contiguous())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.spread(grad)
