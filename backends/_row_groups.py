"""One row for each group of rows, with a gradient."""

import torch
from torch import Tensor

from compat.backends._segments import raise_to_largest


def reduce_groups(rows: Tensor, groups: Tensor, counts: Tensor, reduction: str) -> Tensor:
    """The "sum", "mean" or "max" of each group. `counts` has their sizes, and none is 0."""
    shape = len(counts), rows.shape[1]
    if reduction == "max":
        return rows.gather(0, _first_largest(rows.detach(), groups, shape))
    sums = rows.new_zeros(shape).index_add_(0, groups, rows)
    return sums / counts[:, None] if reduction == "mean" else sums


def _first_largest(rows: Tensor, groups: Tensor, shape: tuple[int, int]) -> Tensor:
    """Of equal rows only the first is chosen, so it alone gets the gradient. NaN wins."""
    largest = raise_to_largest(rows.new_full(shape, -torch.inf), rows, groups)
    wins = (rows == largest.index_select(0, groups)) | rows.isnan()
    from_end = torch.arange(len(rows), 0, -1, dtype=torch.int32, device=rows.device)
    earliest = raise_to_largest(from_end.new_zeros(shape), wins * from_end[:, None], groups)
    return len(rows) - earliest.long()
