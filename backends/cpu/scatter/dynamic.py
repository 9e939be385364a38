"""Dynamic scatter: the C++ groups the points by cell, and each group is then reduced."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.precision import widen
from compat.backends.cpu import backend
from compat.backends.cpu._groups import reduce_groups
from compat.backends.cpu._native import native


@backend.kernel("dynamic_scatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    cells, point_voxels, counts = _distinct_cells(coors.long())
    reduced = reduce_groups(widen(feats), point_voxels.long(), counts, reduce_type)
    return reduced.to(feats.dtype), cells.to(coors.dtype), point_voxels, counts


def _fake_distinct(coors: Tensor) -> tuple[Tensor, ...]:
    count = torch.library.get_ctx().new_dynamic_size()
    places = coors.new_empty(coors.shape[0], dtype=torch.int32)
    return coors.new_empty(count, coors.shape[1]), places, places.new_empty(count)


@library_op("distinct_cells", fake=_fake_distinct)
def _distinct_cells(coors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cells, places, counts = native().distinct_cells(coors.contiguous())
    return cells, places, counts
