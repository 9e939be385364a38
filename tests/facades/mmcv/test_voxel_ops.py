"""The buffers that mmcv's extension fills with voxels, and bad input."""

import pytest
import torch

from compat.mmcv import _ext_voxels as ext
from compat.mmcv.ops.scatter_points import dynamic_scatter
from compat.mmcv.ops.voxelize import voxelization

from ...ops.voxels.helpers import CELLS, POINTS, RANGE, SIZE


def test_the_extension_fills_its_buffers(backend):
    grid = torch.tensor(SIZE).float(), torch.tensor(RANGE).float()
    buffers = torch.zeros(5, 2, 4), torch.zeros(5, 3).int(), torch.zeros(5).int()
    count = torch.tensor(0)
    ext.hard_voxelize_forward(POINTS, *grid, *buffers, count, max_points=2, max_voxels=5, NDim=3)
    assert (count, buffers[2].tolist()) == (3, [2, 1, 1, 0, 0])
    assert buffers[0][:, 0, 3].tolist() == [10, 11, 16, 0, 0]
    with pytest.raises(ValueError, match="voxels has 1 rows"):
        ext.hard_voxelize_forward(POINTS, *grid, buffers[0][:1], *buffers[1:], count, 2, 5)
    ext.dynamic_voxelize_forward(POINTS, *grid, cells := torch.zeros(7, 3).int(), NDim=3)
    assert cells.tolist() == CELLS


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="points"):
        voxelization(POINTS[:, :2], SIZE, RANGE, -1)
    with pytest.raises(TypeError, match="coors"):
        dynamic_scatter(POINTS, POINTS)
    with pytest.raises(ValueError, match="coors"):
        dynamic_scatter(POINTS, torch.zeros(2, 3).int())
    with pytest.raises(ValueError, match="reduce_type"):
        dynamic_scatter(POINTS, POINTS.int(), "min")
