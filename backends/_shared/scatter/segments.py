"""Finds the largest row of each group, on any device."""

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunk_length

_WITHOUT_SCATTER_REDUCE = "npu"  # torch_npu 2.7.1 would run it on the host.


def has_scatter_reduce(device: torch.device) -> bool:
    """Tell whether `scatter_reduce` runs on this device itself, and not on the host."""
    return device.type != _WITHOUT_SCATTER_REDUCE


def raise_to_largest(floor: Tensor, rows: Tensor, groups: Tensor) -> Tensor:
    """Return each row of `floor`, raised to the largest of the `rows` in its group. NaN wins."""
    if has_scatter_reduce(rows.device):
        return floor.scatter_reduce(0, groups[:, None].expand_as(rows), rows, "amax")
    groups, order = groups.sort(stable=True)
    rows, reach = rows.index_select(0, order), 1
    while reach < len(rows):
        together = (groups[reach:] == groups[:-reach])[:, None]
        raised = torch.where(together, rows[reach:].maximum(rows[:-reach]), rows[reach:])
        rows, reach = torch.cat([rows[:reach], raised]), 2 * reach
    if len(rows) == 0:
        return floor
    all_groups = torch.arange(len(floor), device=rows.device)
    last = (torch.searchsorted(groups, all_groups, right=True) - 1).clamp(min=0)
    found = (groups.index_select(0, last) == all_groups)[:, None]
    return torch.where(found, floor.maximum(rows.index_select(0, last)), floor)


def largest_in_groups(rows: Tensor, groups: Tensor, counts: Tensor) -> Tensor:
    """Return for each group and column the first row with the largest value. NaN wins.

    `counts` has the groups' sizes, and none is 0.
    """
    if not has_scatter_reduce(rows.device):
        return largest_in_runs(rows, groups.sort(stable=True).indices, counts.cpu().long())
    shape = len(counts), rows.shape[1]
    largest = raise_to_largest(rows.new_full(shape, -torch.inf), rows, groups)
    wins = (rows == largest.index_select(0, groups)) | rows.isnan()
    from_end = torch.arange(len(rows), 0, -1, dtype=torch.int32, device=rows.device)
    earliest = raise_to_largest(from_end.new_zeros(shape), wins * from_end[:, None], groups)
    return len(rows) - earliest.long()


def largest_in_runs(table: Tensor, rows: Tensor, sizes: Tensor) -> Tensor:
    """Return for each run of `rows`, and each column of `table`, the first largest row.

    `sizes` has the runs' lengths, on the host, and none is 0. NaN wins. Each run repeats its last
    row up to a power of two, so that a few dense blocks hold them all.
    """
    columns, device = table.shape[1], table.device
    exponents, order = sizes.double().log2().ceil().long().sort()
    ends = sizes.cumsum(0)
    runs = torch.stack([order, (ends - sizes)[order], (ends - 1)[order]]).to(device)
    winners = table.new_empty(len(sizes), columns, dtype=rows.dtype)
    for exponent, alike in enumerate(runs.split(exponents.bincount(minlength=1).tolist(), 1)):
        if alike.numel() == 0:
            continue
        slots = torch.arange(2**exponent, device=device)
        for run_numbers, first, last in alike.split(chunk_length(len(slots) * columns, device), 1):
            places = (first[:, None] + slots).minimum(last[:, None])
            members = rows.index_select(0, places.flatten())
            block = table.index_select(0, members).view(*places.shape, columns)
            best = block.max(1).indices  # On a CPU, `argmax` takes five times as long.
            winners.index_copy_(0, run_numbers, members.view_as(places).gather(1, best))
    return winners


def take_by_column(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table.gather(0, rows)`, without keeping the whole table for backward."""
    places = rows * table.shape[1] + torch.arange(table.shape[1], device=table.device)
    return table.flatten().index_select(0, places.flatten()).view_as(rows)
