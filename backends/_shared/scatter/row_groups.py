"""Groups rows by their cells, and reduces each group to one row, with a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends._shared.scatter.segments import largest_in_groups, take_by_column
from compat.backends._shared.sparse.site_keys import distinct_sites


def group_by_cell(
    coors: Tensor, distinct: Callable[[Tensor, list[int]], tuple[Tensor, Tensor]] = distinct_sites
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Return the rows without a negative entry, their voxels, and `dynamic_scatter`'s tables.

    The tables are the sorted cells, every row's voxel or -1, and each voxel's count.
    """
    (rows,) = (coors >= 0).all(1).nonzero(as_tuple=True)
    kept = coors.index_select(0, rows)
    limits = [int(high) + 1 for high in kept.amax(0).cpu()] if len(kept) else [1] * kept.shape[1]
    cells, voxels = distinct(kept, limits)
    ones = torch.ones_like(voxels, dtype=torch.int32)
    counts = ones.new_zeros(len(cells)).index_add_(0, voxels, ones)
    point_voxels = ones.new_full((len(coors),), -1).index_copy_(0, rows, voxels.int())
    return rows, voxels, (cells, point_voxels, counts)


def reduce_groups(rows: Tensor, groups: Tensor, counts: Tensor, reduction: str) -> Tensor:
    """Return the "sum", "mean" or "max" of each group, whose sizes, `counts`, are never 0."""
    if reduction == "max":  # Of equal rows only the first is chosen, so it alone gets the gradient.
        return take_by_column(rows, largest_in_groups(rows.detach(), groups, counts))
    sums = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, groups, rows)
    return sums / counts[:, None] if reduction == "mean" else sums
