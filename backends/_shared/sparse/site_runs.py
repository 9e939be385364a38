"""Finds the rows that share a site, without the ops that an NPU leaves to its slow AI CPU.

Those are `unique`, `searchsorted`, sorts of integers and int64 sums. Each column of `indices` lies
in `[0, limit)`.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

# Bit patterns from the least normal float32 up to infinity sort as their integers do.
_LEAST_NORMAL, _INFINITY = 0x0080_0000, 0x7F80_0000
_SPAN = _INFINITY - _LEAST_NORMAL


def has_ai_cpu(device: torch.device) -> bool:
    """Tell whether this device leaves some ops to a slow AI CPU, as an NPU does."""
    return device.type == "npu"


def first_at_site(indices: Tensor, limits: Iterable[int]) -> Tensor:
    """Return for each row the first row with its site. It does not wait for the device."""
    order, is_new, runs = _sorted_runs(indices, limits)
    firsts = _run_starts(order, is_new, runs, len(order))
    return torch.empty_like(order).index_copy_(0, order, firsts.index_select(0, runs))


def group_sites(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor]:
    """Return the first row at each site, in the sites' order, and each row's place among those."""
    order, is_new, runs = _sorted_runs(indices, limits)
    count = int(runs[-1]) + 1 if len(runs) else 0  # The only wait.
    places = torch.empty_like(order).index_copy_(0, order, runs)
    return _run_starts(order, is_new, runs, count), places


def sorted_sites(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor]:
    """Return the distinct rows of `indices`, sorted, and each row's place among them."""
    firsts, places = group_sites(indices, limits)
    return indices.index_select(0, firsts), places


def _sorted_runs(indices: Tensor, limits: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows in order of site, whether each starts a run, and its run's number."""
    digits = list(_digits(indices, limits))
    order = _ascending(digits[0])
    for digit in digits[1:]:
        order = order.index_select(0, _ascending(digit.index_select(0, order)))
    is_new = torch.zeros_like(order, dtype=torch.bool)
    is_new[:1].fill_(True)
    for digit in digits:
        ranked = digit.index_select(0, order)
        is_new[1:].logical_or_(ranked[1:] != ranked[:-1])
    return order, is_new, (is_new.cumsum(0, dtype=torch.int32) - 1).long()


def _run_starts(order: Tensor, is_new: Tensor, runs: Tensor, count: int) -> Tensor:
    """Return each run's first row. The others go to a spare place, since a selection waits."""
    targets = torch.where(is_new, runs, count)
    return order.new_zeros(count + 1).index_copy_(0, targets, order)[:count]


def _ascending(digit: Tensor) -> Tensor:
    return (digit + _LEAST_NORMAL).view(torch.float32).sort(stable=True).indices


def _digits(indices: Tensor, limits: Iterable[int]) -> Iterator[Tensor]:
    """Yield the columns packed into few int32 keys below `_SPAN`, the least significant first."""
    (digit, span), *others = _narrow_columns(indices, limits)
    for column, limit in others:
        if span * limit <= _SPAN:
            digit, span = digit.add(column, alpha=span), span * limit
        else:
            yield digit
            digit, span = column, limit
    yield digit


def _narrow_columns(indices: Tensor, limits: Iterable[int]) -> Iterator[tuple[Tensor, int]]:
    for column, limit in reversed(list(zip(indices.unbind(1), limits, strict=True))):
        while limit > _SPAN:
            yield (column & 0xFFFF).int(), 2**16
            column, limit = column >> 16, -(-limit // 2**16)
        yield column.int(), limit
