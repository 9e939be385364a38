"""Reduces the rows that share a cell."""

from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.scatter.row_groups import group_by_cell, reduce_groups
from compat.backends.reference import backend


@backend.kernel("dynamic_scatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reduce the points in each cell, as `compat._ops.scatter.dynamic` states."""
    rows, voxels, (cells, point_voxels, counts) = group_by_cell(coors)
    reduced = reduce_groups(widen(feats).index_select(0, rows), voxels, counts, reduce_type)
    return reduced.to(feats.dtype), cells, point_voxels, counts
