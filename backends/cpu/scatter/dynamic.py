import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("dynamic_scatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    cells, point_voxels, counts = _distinct_cells(coors.long())
    reduced = reduce_groups(widen(feats), point_voxels.long(), counts, reduce_type)
    return reduced.to(feats.dtype), cells.to(coors.dtype), point_voxels, counts


def reduce_groups(rows: Tensor, groups: Tensor, counts: Tensor, reduction: str) -> Tensor:
    """The "sum", "mean" or "max" of each group, without the rows of group -1."""
    if reduction == "max":
        return rows.gather(0, _first_largest(rows.detach(), groups, counts.shape[0]))
    sums = rows.new_zeros(counts.shape[0] + 1, rows.shape[1]).index_add_(0, groups + 1, rows)[1:]
    return sums / counts[:, None] if reduction == "mean" else sums


def _fake_distinct(coors: Tensor) -> tuple[Tensor, ...]:
    count = torch.library.get_ctx().new_dynamic_size()
    places = coors.new_empty(coors.shape[0], dtype=torch.int32)
    return coors.new_empty(count, coors.shape[1]), places, places.new_empty(count)


@library_op("distinct_cells", fake=_fake_distinct)
def _distinct_cells(coors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cells, places, counts = native().distinct_cells(coors.contiguous())
    return cells, places, counts


@library_op(
    "first_largest_rows", fake=lambda rows, groups, count: groups.new_empty(count, rows.shape[1])
)
def _first_largest(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return native().first_largest_rows(rows.contiguous(), groups.contiguous(), count)
