"""Voxel query, which reads every voxel of each centre's window."""

import itertools

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import square_of
from compat.backends.onnx import backend
from compat.backends.onnx._graph import concat, constant, full, given, run, where
from compat.backends.onnx.points._tables import filled_with_the_first, first_flagged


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
    grid, own = given(table), given(cells).long()
    taps = list(itertools.product(*(range(-side, side + 1) for side in reach)))
    voxels, on_grid = own[:, :1], constant(True)
    for axis, steps in enumerate(zip(*taps, strict=True), 1):
        along, size = own[:, axis, None] + constant(steps), grid.size(axis)
        voxels, on_grid = voxels * size + along, on_grid & (along >= 0) & (along < size)
    rows = grid.flatten().take(where(on_grid, voxels, 0)).long()
    is_filled = on_grid & (rows >= 0)
    points = concat([full(0.0, 1, 3), given(xyz)]).take(where(is_filled, rows + 1, 0))
    offsets = points - given(centres)[:, None]
    is_near = is_filled & ((offsets * offsets).sum(2) <= square_of(radius, torch.float32))
    places, is_found = (each[0] for each in first_flagged(is_near[None], count))
    found = rows.take_along(where(is_found, places, 0), 1)
    indices = filled_with_the_first(found, is_found, constant([-1] + [0] * (count - 1)))
    return run(indices, (centres.shape[0], count), torch.int32)
