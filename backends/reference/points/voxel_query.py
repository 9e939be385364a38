"""Voxel query, by reading every voxel of the windows of a run of centres at a time."""

import math

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import chunks, nth_true, square_of, widen_both
from compat.backends.reference import backend

_PAIRS_TO_A_TAP = 4  # A tap takes the memory of so many pairs of a plain search.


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
    """Return the first `count` points within `radius`, of those in each centre's window of voxels.

    Args:
        xyz: `[points, 3]`.
        centres: `[centres, 3]`.
        cells: Each centre's (sample, z, y, x), as integers `[centres, 4]`. The sample exists.
        table: Each voxel's point, which exists, or a negative number, as `[batch, z, y, x]`.
        reach: How far the window goes to each side, along z, y and x. It is read with x fastest.
        radius: A point at just this distance counts, and one at a distance of NaN does not.
        count: A short row is padded with its first point, and an empty one is -1 and then zeros.

    Returns:
        int32 `[centres, count]`.
    """
    indices = xyz.new_zeros(len(centres), count, dtype=torch.int32)
    indices[:, 0] = -1
    if xyz.numel() == 0 or table.numel() == 0:
        return indices
    xyz, centres = widen_both(xyz, centres)
    ranks = torch.arange(1, count + 1, device=xyz.device)
    taps, table = math.prod(2 * side + 1 for side in reach), table.contiguous()
    for part in chunks(len(centres), taps * _PAIRS_TO_A_TAP, xyz.device):
        rows = _window_rows(cells[part].long(), table, reach)
        points = xyz.index_select(0, rows.clamp(min=0).flatten()).view(*rows.shape, 3)
        x, y, z = (points - centres[part, None]).square_().unbind(2)
        near = (rows >= 0) & (x + y + z <= square_of(radius, xyz.dtype))
        found = nth_true(near.cumsum(1, dtype=torch.int32), ranks)
        found = torch.where(found < taps, found, found[:, :1])
        chosen = rows.gather(1, found.clamp(max=taps - 1)).int()
        indices[part] = torch.where(found < taps, chosen, indices[part])
    return indices


def _window_rows(cells: Tensor, table: Tensor, reach: tuple[int, ...]) -> Tensor:
    """Return the table's entries in each cell's window, `[cells, taps]`, with -1 off the grid."""
    places = cells[:, :1]
    on_grid = torch.ones_like(places, dtype=torch.bool)
    for axis, (side, size) in enumerate(zip(reach, table.shape[1:], strict=True), 1):
        along = cells[:, axis, None] + torch.arange(-side, side + 1, device=cells.device)
        inside = along.clamp(0, size - 1)
        places = (places[:, :, None] * size + inside[:, None]).flatten(1)
        on_grid = (on_grid[:, :, None] & (inside == along)[:, None]).flatten(1)
    rows = table.flatten().index_select(0, places.flatten()).view_as(places)
    return torch.where(on_grid, rows, -1)
