"""Voxels, against hand-worked cases and a plain loop."""

import math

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


@pytest.mark.verifies("voxel_cells")
@pytest.mark.parametrize("limit", ["max_points", "max_voxels"])
def test_without_a_limit_each_point_gets_its_cell(limit, backend):
    cells = voxelization(POINTS, SIZE, RANGE, **{limit: -1})
    assert (cells.tolist(), cells.dtype) == (CELLS, torch.int32)


@pytest.mark.verifies("voxelize")
def test_a_range_around_zero_matches_a_loop(backend):
    size, low, sides = [0.5, 1, 2], [-1.5, -2, -3], [7, 5, 3]
    points, members = torch.randint(-17, 18, (201, 5)) / 4, {}  # Many lie on a cell's edge.
    for row, point in enumerate(points.tolist()):
        cell = [math.floor((point[axis] - low[axis]) / size[axis]) for axis in range(3)]
        if all(0 <= place < side for place, side in zip(cell, sides, strict=True)):
            members.setdefault(tuple(cell[::-1]), []).append(row)
    assert len(members) > 23
    expected, kept = torch.zeros(23, 2, 5), [rows[:2] for rows in members.values()][:23]
    for voxel, rows in enumerate(kept):
        expected[voxel, : len(rows)] = points[rows]

    voxels, cells, counts = voxelization(points, size, [*low, 2, 3, 3], 2, 23)
    assert torch.equal(voxels, expected)
    assert list(map(tuple, cells.tolist())) == list(members)[:23]
    assert counts.tolist() == list(map(len, kept))
