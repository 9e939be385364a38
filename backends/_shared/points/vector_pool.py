"""The differentiable half of the vector pool, which each backend puts after its own search."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.scatter.row_sums import weighted_row_sums


def sum_members(
    features: Tensor, xyz: Tensor, centres: Tensor, members: Tensor, cells: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the results of `vector_pool`, from its sorted (point, centre, cell) `members`."""
    points, owners, own_cells = members.long().unbind(1)
    slots, shape = owners * cells + own_cells, (len(centres), cells)
    count, wide = len(centres) * cells, widen(features)
    sums = weighted_row_sums(wide, points[:, None], wide.new_ones(len(points), 1), slots, count)
    xyz, centres = widen_both(xyz, centres)
    offsets = xyz.index_select(0, points) - centres.index_select(0, owners)
    offset_sums = offsets.new_zeros(count, 3).index_add_(0, slots, offsets)
    ones = torch.ones_like(slots, dtype=torch.int32)
    return (
        sums.view(*shape, features.shape[1]).to(features.dtype),
        offset_sums.view(*shape, 3).to(features.dtype),
        ones.new_zeros(count).index_add_(0, slots, ones).view(shape),
        members,
    )
