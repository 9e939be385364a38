"""Voxel query in C++."""

from collections.abc import Sequence

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.search import new_indices
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


@backend.kernel("voxel_query")
def voxel_query(
    xyz: Tensor,
    centres: Tensor,
    cells: Tensor,
    table: Tensor,
    reach: tuple[int, ...],
    radius: float,
    count: int,
) -> Tensor:
    if table.element_size() > 4:
        table = table.clamp(min=-1).int()
    return _query(*widen_both(xyz, centres), cells.long(), table, reach, radius, count)


@library_op("voxel_query", fake=new_indices)
def _query(
    xyz: Tensor,
    centres: Tensor,
    cells: Tensor,
    table: Tensor,
    reach: Sequence[int],
    radius: float,
    count: int,
) -> Tensor:
    return native().voxel_query(*dense(xyz, centres, cells, table), reach, radius, count)
