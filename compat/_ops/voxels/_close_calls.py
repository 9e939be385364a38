"""Keeps the self-check away from points whose cell one rounding would change."""

from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends.geometry import VoxelGrid

_CELL_MARGIN = 1 / 32


def move_off_cell_edges(points: Tensor, grid: VoxelGrid, *limits: int) -> tuple[Any, ...]:
    """Return voxelization's arguments, with each point near an edge moved into its cell."""
    points, axes = widen(points), len(grid.cells)
    origin, size = points.new_tensor(grid.origin), points.new_tensor(grid.cell_size)
    places = (points[:, :axes] - origin) / size
    cells = places.floor()
    inside = origin + size * (cells + (places - cells).clamp(_CELL_MARGIN, 1 - _CELL_MARGIN))
    return torch.cat([inside, points[:, axes:]], 1), grid, *limits
