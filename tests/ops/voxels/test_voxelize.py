"""Voxels, against hand-worked cases and a plain loop."""

import pytest
import torch

from compat.mmcv.ops.voxelize import Voxelization, voxelization

from .helpers import CELLS, POINTS, RANGE, SIZE


def test_voxels_come_in_order_of_appearance_and_keep_their_first_points(backend):
    layer = Voxelization(SIZE, RANGE, 2, max_voxels=(2, 5))
    voxels, cells, counts = layer(POINTS)
    assert voxels[..., 3].tolist() == [[10, 13], [11, 0]]
    assert (cells.tolist(), counts.tolist()) == (CELLS[:2], [2, 1])
    assert cells.dtype == counts.dtype == torch.int32
    assert layer.eval()(POINTS)[2].tolist() == [2, 1, 1]
    assert (layer.grid_size.tolist(), layer.pcd_shape) == ([4, 3, 1], [1, 3, 4])


@pytest.mark.parametrize("limit", ["max_points", "max_voxels"])
def test_without_a_limit_each_point_gets_its_cell(limit, backend):
    cells = voxelization(POINTS, SIZE, RANGE, **{limit: -1})
    assert (cells.tolist(), cells.dtype) == (CELLS, torch.int32)
