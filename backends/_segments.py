"""The largest row of each group, on any device."""

import torch
from torch import Tensor

_WITHOUT_SCATTER_REDUCE = "npu"  # torch_npu 2.7.1 would run it on the host.


def raise_to_largest(floor: Tensor, rows: Tensor, groups: Tensor) -> Tensor:
    """Each row of `floor`, raised to the largest of the `rows` in its group. NaN wins."""
    if rows.device.type != _WITHOUT_SCATTER_REDUCE:
        return floor.scatter_reduce(0, groups[:, None].expand_as(rows), rows, "amax")
    groups, order = groups.sort(stable=True)
    rows, reach = rows.index_select(0, order), 1
    while reach < len(rows):
        together = (groups[reach:] == groups[:-reach])[:, None]
        raised = torch.where(together, rows[reach:].maximum(rows[:-reach]), rows[reach:])
        rows, reach = torch.cat([rows[:reach], raised]), 2 * reach
    if len(rows) == 0:
        return floor
    names = torch.arange(len(floor), device=rows.device)
    last = (torch.searchsorted(groups, names, right=True) - 1).clamp(min=0)
    found = (groups.index_select(0, last) == names)[:, None]
    return torch.where(found, floor.maximum(rows.index_select(0, last)), floor)
