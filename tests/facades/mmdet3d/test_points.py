"""mmdet3d's extensions for points, against loops that follow their CUDA kernels."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from compat._extensions.mmdet3d import (
    assign_score_withk_ext,
    ball_query_ext,
    furthest_point_sample_ext,
    knn_ext,
    voxel_layer,
    voxel_layer_xyz,
)


def ints(*shape):
    return torch.full(shape, -7, dtype=torch.int32)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_shell_has_its_inner_surface_and_its_centre_but_not_its_outer_surface():
    points = torch.tensor([[[-3.0, 0, 0], [0.5, 0, 0], [0, -1, 0], [0, 0, 0], [0, 0, 2]]])
    centres, found = torch.tensor([[[0.0, 0, 0], [9, 9, 9]]]), ints(1, 2, 4)
    assert ball_query_ext.ball_query_wrapper(1, 5, 2, 1.0, 3.0, 4, centres, points, found) == 1
    assert found.tolist() == [[[2, 3, 4, 2], [0, 0, 0, 0]]]


@pytest.mark.parametrize("count", [11, 3, 0])
def test_the_nearest_points_come_with_their_squares_and_missing_ones_are_far(count):
    points, centres = torch.randn(2, count, 3), torch.randn(2, 7, 3)
    found, squares = ints(2, 7, 5), torch.zeros(2, 7, 5)
    knn_ext.knn_wrapper(2, count, 7, 5, points, centres, found, squares)
    table = (centres.double()[:, :, None] - points[:, None]).square().sum(3)
    least, order = torch.nn.functional.pad(table, (0, 5), value=1e10).sort(dim=2)
    assert_close(squares, least[..., :5].float())
    assert torch.equal(found, order.masked_fill(order >= count, 0)[..., :5].int())


def furthest_in_threads(table, count):
    threads = 2 ** (len(table).bit_length() - 1)
    nearest, chosen = [1e10] * len(table), [0]
    while len(chosen) < count:
        nearest = list(map(min, nearest, table[chosen[-1]]))
        mine = [range(thread, len(table), threads) for thread in range(threads)]
        best = [max(points, key=nearest.__getitem__) for points in mine]
        while half := len(best) // 2:
            pairs = zip(best[:half], best[half:], strict=True)
            best = [max(pair, key=nearest.__getitem__) for pair in pairs]
        chosen.append(best[0])
    return chosen


@pytest.mark.parametrize("points", [1, 13, 37])
def test_ties_in_a_table_of_distances_go_as_the_threads_settle_them(points):
    tables, found = torch.randint(1, 4, (2, points, points)).float(), ints(2, 9)
    tables.diagonal(dim1=1, dim2=2).zero_()
    sample = furthest_point_sample_ext.furthest_point_sampling_with_dist_wrapper
    sample(2, points, 9, tables, torch.full((2, points), 1e10), found)
    assert found.tolist() == [furthest_in_threads(table, 9) for table in tables.tolist()]


def test_scores_skip_a_neighbour_outside_the_cloud_and_their_gradients_are_added():
    sizes = batch, points, groups, kernels, size, channels = 2, 7, 3, 4, 5, 3
    inputs = [torch.randn(batch, points, kernels, channels) for _ in range(2)]
    inputs.append(torch.randn(batch, groups, size, kernels))
    neighbours = torch.randint(points, (batch, groups, size))
    neighbours[0, 0, 2], neighbours[1, 1, 4], neighbours[1, 2] = -1, points, -1
    features, centres, scores = leaves = [each.double().requires_grad_() for each in inputs]
    expected = torch.zeros(batch, channels, groups, size, dtype=torch.float64)
    for b, n, k in itertools.product(range(batch), range(groups), range(size)):
        if 0 <= neighbours[b, n, k] < points:
            step = features[b, neighbours[b, n, k]] - centres[b, neighbours[b, n, 0]]
            expected[b, :, n, k] = scores[b, n, k] @ step
    output, grad = torch.zeros(expected.shape), torch.randn(expected.shape)
    totals = [torch.ones_like(each) for each in inputs]
    ext = assign_score_withk_ext
    ext.assign_score_withk_forward_wrapper(*sizes, 0, *inputs, neighbours, output)
    ext.assign_score_withk_backward_wrapper(*sizes, 0, grad, *inputs, neighbours, *totals)
    assert_close(output, expected.float())
    assert_close(totals, [1 + each.float() for each in torch.autograd.grad(expected, leaves, grad)])

    neighbours[0, 0, 0] = points  # CUDA would read past the centres.
    with pytest.raises(ValueError, match="knn_idx"):
        ext.assign_score_withk_forward_wrapper(*sizes, 0, *inputs, neighbours, output)


GRID = [1, 0.5, 2], [-2, -1, 0, 2, 1, 6]
# In the cells (x, y, z) = (3, 0, 1), none, (0, 3, 2), (3, 0, 1), (1, 1, 0) and (3, 0, 1).
CLOUD = torch.tensor(
    [[1.5, -1, 2], [2, 0, 1], [-2, 0.9, 5], [1, -0.6, 3], [-0.5, -0.5, 0], [1.9, -0.9, 3.9]]
)
CELLS = torch.tensor([[3, 0, 1], [-1, -1, -1], [0, 3, 2], [3, 0, 1], [1, 1, 0], [3, 0, 1]])


@pytest.mark.parametrize(
    ("layer", "cells"), [(voxel_layer, CELLS.flip(1)), (voxel_layer_xyz, CELLS)], ids=["zyx", "xyz"]
)
def test_voxels_have_their_projects_order_of_axes(layer, cells):
    found = ints(6, 3)
    layer.dynamic_voxelize(CLOUD, found, *GRID, 3)
    assert found.tolist() == cells.tolist()

    voxels, counts = torch.zeros(3, 2, 3), ints(3)
    found = torch.tensor([[7, 8, 9]] * 3, dtype=torch.int32)
    assert layer.hard_voxelize(CLOUD, voxels, found, counts, *GRID, 2, 2, 3, True) == 2
    assert found.tolist() == [*cells[[0, 2]].tolist(), [7, 8, 9]]
    assert counts.tolist() == [2, 1, -7]
    assert_close(voxels[:2], torch.stack([CLOUD[[0, 3]], torch.stack([CLOUD[2], torch.zeros(3)])]))
    assert layer.hard_voxelize(CLOUD[:0], voxels, found, counts, *GRID, 2, 2, 3) == 0
    with pytest.raises(ValueError, match="voxels has 2 rows, but there are 3 voxels"):
        layer.hard_voxelize(CLOUD, voxels[:2], found, counts, *GRID, 2, 9)
