"""Voxels and dynamic scatter, against hand-worked cases and plain loops."""

import pytest
import torch

from compat.mmcv import _ext_voxels as ext
from compat.mmcv.ops.scatter_points import DynamicScatter, dynamic_scatter
from compat.mmcv.ops.voxelize import Voxelization, voxelization

SIZE, RANGE = [1, 1, 2], [0, 0, 0, 4, 3, 2]
POINTS = torch.tensor(
    [
        [3.5, 0.5, 1, 10],
        [0, 2, 0, 11],
        [4, 0, 0, 12],
        [3.1, 0.9, 0, 13],
        [1, 1, torch.nan, 14],
        [3, 0, 1.9, 15],
        [1, 1, 1, 16],
    ]
)
CELLS = [[0, 0, 3], [0, 2, 0], [-1] * 3, [0, 0, 3], [-1] * 3, [0, 0, 3], [0, 1, 1]]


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


@pytest.mark.parametrize("axes", [3, 4])
@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_scatter_matches_a_loop_over_cells(reduction, axes, backend):
    feats = torch.randint(-3, 1, (80, 3)).double().requires_grad_()
    coors = torch.randint(-1, 2, (80, axes), dtype=torch.int32)
    cells = sorted({tuple(row) for row in coors.tolist() if min(row) >= 0})
    groups = [feats[(coors == torch.tensor(cell)).all(1)] for cell in cells]
    reduced = [getattr(group, reduction)(0) for group in groups]
    expected = torch.stack([row.values if reduction == "max" else row for row in reduced])
    grad = torch.randn_like(expected)
    (expected_grad,) = torch.autograd.grad(expected, feats, grad)

    actual, actual_cells = dynamic_scatter(feats, coors, reduction)
    assert list(map(tuple, actual_cells.tolist())) == cells
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, feats, grad)[0], expected_grad)
    if reduction != "sum":
        layer = DynamicScatter(SIZE, RANGE, average_points=reduction == "mean")
        torch.testing.assert_close(layer(feats, coors)[0], expected)

    out, _, voxels, counts = ext.dynamic_point_to_voxel_forward(feats, coors, reduction)
    assert counts.tolist() == [len(group) for group in groups]
    assert torch.equal(voxels < 0, (coors < 0).any(1))
    filled = torch.zeros_like(feats)
    with torch.no_grad():
        ext.dynamic_point_to_voxel_backward(filled, grad, feats, out, voxels, counts, reduction)
    torch.testing.assert_close(filled, expected_grad)


@pytest.mark.parametrize("rows", [0, 3])
def test_scatter_of_no_valid_point_is_empty(rows, backend):
    feats = torch.ones(rows, 2, requires_grad=True)
    out, cells = DynamicScatter(SIZE, RANGE, False)(feats, torch.full((rows, 4), -1).int())
    out.sum().backward()
    assert (out.shape, cells.shape, cells.dtype) == ((0, 2), (0, 4), torch.int32)
    assert not feats.grad.any()


def test_the_largest_may_be_nan_or_minus_infinity(backend):
    feats = torch.tensor([[1, -torch.inf], [torch.nan, -torch.inf]])
    out, _ = dynamic_scatter(feats, torch.zeros(2, 3).int())
    torch.testing.assert_close(out, feats[1:], equal_nan=True)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="points"):
        voxelization(POINTS[:, :2], SIZE, RANGE, -1)
    with pytest.raises(TypeError, match="coors"):
        dynamic_scatter(POINTS, POINTS)
    with pytest.raises(ValueError, match="coors"):
        dynamic_scatter(POINTS, torch.zeros(2, 3).int())
    with pytest.raises(ValueError, match="reduce_type"):
        dynamic_scatter(POINTS, POINTS.int(), "min")
