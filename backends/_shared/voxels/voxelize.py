"""The fakes of our own kernels that group points into voxels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def new_cells(points: Tensor, cells: Sequence[int]) -> Tensor:
    """Return unfilled room for each point's cell, in a grid of this many `cells` on each axis."""
    return points.new_empty(points.shape[0], len(cells), dtype=torch.int32)


def new_voxels(
    points: Tensor, count: int, max_points: int, axes: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `count` voxels of zeros, and room for their sites, sizes and each point's voxel."""
    return (
        points.new_zeros(count, max_points, points.shape[1]),
        points.new_empty(count, axes, dtype=torch.int32),
        points.new_empty(count, dtype=torch.int32),
        points.new_empty(points.shape[0], dtype=torch.int64),
    )


def fake_voxels(
    points: Tensor, cells: Sequence[int], max_points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return fake results of `voxelize`, whose number of voxels depends on the points' values."""
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return new_voxels(points, count, max_points, len(cells))
