"""Reduces groups of rows, for the kernels that pool points."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.cpu._native import native


def reduce_groups(rows: Tensor, groups: Tensor, counts: Tensor, reduction: str) -> Tensor:
    """Return the "sum", "mean" or "max" of each group, leaving out the rows of group -1."""
    if reduction == "max":
        return rows.gather(0, _first_largest(rows.detach(), groups, counts.shape[0]))
    sums = rows.new_zeros(counts.shape[0] + 1, rows.shape[1]).index_add_(0, groups + 1, rows)[1:]
    return sums / counts[:, None] if reduction == "mean" else sums


def _fake(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return groups.new_empty(count, rows.shape[1])


@library_op("first_largest_rows", fake=_fake)
def _first_largest(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return native().first_largest_rows(rows.contiguous(), groups.contiguous(), count)
