"""The filter of spconv 1 that drops voxels on flat ground, and among very tall things."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from compat._base.padding import pad
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import whole_number
from compat.backends._shared.scatter.segments import raise_to_largest
from compat.backends.geometry import VoxelGrid


def spans_of_height(
    voxels: Tensor, sites: Tensor, counts: Tensor, grid: VoxelGrid, factor: int, window: int
) -> Tensor:
    """Return for each voxel the range of z among the points kept around it.

    The first three arguments are results of `voxelize`. The ground is cut into blocks of `factor`
    cells a side, and each voxel sees `window` blocks a side around its own.
    """
    factor, window = whole_number("block_factor", factor), whole_number("block_size", window)
    width, depth = (-(-cells // factor) for cells in grid.cells[:2])
    check_values("the blocks", 2, depth + window, width + window)
    blocks = (sites[:, 1] // factor).long() * width + sites[:, 2] // factor
    is_padding = torch.arange(voxels.shape[1], device=voxels.device) >= counts[:, None]
    # The lowest point is the highest of the negated ones.
    heights = torch.stack([voxels[..., 2], -voxels[..., 2]], 2)
    highest = heights.masked_fill(is_padding[..., None], -math.inf).amax(1)
    by_block = raise_to_largest(highest.new_full((depth * width, 2), -math.inf), highest, blocks)
    margins = [window // 2, (window - 1) // 2] * 2
    plane = pad(by_block.t().reshape(2, depth, width), margins, value=-math.inf)
    around = max_pool2d(max_pool2d(plane, (window, 1), 1), (1, window), 1)
    return around.flatten(1)[:, blocks].sum(0)
