"""The kernels for point clouds, beyond one tile, on ties and on points that are not finite."""

from math import inf, nan

import pytest
import torch

import compat
from compat._base import deferred_checks as _deferred
from compat._ops.points import furthest
from compat._ops.points import search as point_search
from compat._ops.points.in_boxes import points_in_boxes_all, points_in_boxes_part
from compat._ops.voxels.voxelize import make_voxel_grid, voxel_cells, voxelize
from compat.backends.triton._probe import INTERPRETED
from compat.backends.triton.points import furthest as furthest_points

pytestmark = pytest.mark.only_backend("triton")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def lattice(batch, points):
    """Points on a coarse lattice, so that distances tie, with a few that are broken."""
    cloud = torch.randint(-3, 4, (batch, points, 3)) * 0.5
    cloud[-1, 1:5, 1] = torch.tensor([nan, inf, -inf, 1e30])[: points - 1]
    return cloud


@pytest.mark.parametrize(("points", "count"), [(1, 3), (7, 9), (513, 12), (1100, 12)])
def test_furthest_points_in_registers_and_beyond(agrees, monkeypatch, points, count):
    monkeypatch.setattr(furthest_points, "_TILE", 256)
    cloud = lattice(2, points)
    cloud[0, -1] = 9
    agrees(lambda xyz: furthest.furthest_point_sample(xyz, count), cloud)


@pytest.fixture
def _small_buckets(monkeypatch):
    for name, value in {
        "_MANY_POINTS": 1,
        "_MANY_CHOICES": 1,
        "_CUTS": 1,
        "_BUCKET_TILE": 32,
    }.items():
        monkeypatch.setattr(furthest_points, name, value)


@pytest.mark.usefixtures("_small_buckets")
def test_furthest_points_by_buckets(agrees):
    agrees(lambda xyz: furthest.furthest_point_sample(xyz, 14), lattice(2, 150))


@pytest.mark.parametrize("by_buckets", [False, True])
def test_furthest_points_after_a_broken_first(agrees, request, by_buckets):
    if by_buckets:
        request.getfixturevalue("_small_buckets")
    cloud = lattice(2, 9)
    cloud[0], cloud[1, 0, 2] = nan, nan
    agrees(lambda xyz: furthest.furthest_point_sample(xyz, 5), cloud)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_furthest_points_from_a_signed_table(agrees, dtype):
    table = torch.randint(-9, 9, (2, 261, 261)).to(dtype)
    table[0, :, 5], table[1, 3, 3], table[1, 0, 7::2] = nan, inf, nan
    agrees(lambda t: furthest.furthest_point_sample_with_dist(t.mT, 9), table)


@pytest.mark.parametrize("ball", [(0, 0.5, 4), (0, 1.5, 70), (1, 1.5, 33), (0, inf, 700)])
def test_ball_query_over_several_tiles(agrees, ball):
    agrees(lambda *a: point_search.ball_query(*a, *ball), lattice(2, 601), lattice(2, 9))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_stacked_ball_query_whose_tiles_span_samples(agrees, dtype):
    counts = torch.tensor([[0, 301, 0, 3, 150, 0], [1, 5, 2, 0, 7, 0]], dtype=dtype)
    inputs = lattice(1, 454)[0], lattice(1, 15)[0], *counts
    ops = agrees(lambda *a: point_search.stacked_ball_query(*a, 0, 0.6, 5), *inputs)
    assert ops == {"stacked_ball_query"}


@pytest.mark.parametrize("counts", [[[3, 2], [2, 2]], [[5, -1], [2, 2]], [[2, 2], [2**62, 4]]])
def test_bad_stacked_counts_are_found_on_the_device(device, monkeypatch, counts):
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {device.type})
    cloud, counts = torch.zeros(4, 3, device=device), torch.tensor(counts, device=device)
    indices = point_search.stacked_ball_query(cloud, cloud, *counts, 0, 1, 2)
    assert indices.tolist() == [[-1, 0]] * 4
    with pytest.raises(ValueError, match="xyz_batch_cnt"):
        compat.synchronize()


@pytest.mark.parametrize("axes", [1, 3])
def test_other_stacked_searches_whose_tiles_span_samples(agrees, axes):
    counts = torch.tensor([[0, 301, 0, 3, 150, 0], [1, 5, 2, 1, 6, 0]])
    inputs = lattice(1, 454)[0, :, 1 : 1 + axes], lattice(1, 15)[0, :, 1 : 1 + axes], *counts
    assert agrees(lambda *a: point_search.stacked_knn(*a, 5), *inputs) == {"stacked_knn"}
    assert agrees(lambda *a: point_search.stacked_radius(*a, 1, 35), *inputs) == {"stacked_radius"}
    agrees(furthest.stacked_furthest_point_sample, inputs[0], counts[0], counts[0].clamp(max=5))


def test_bad_counts_give_no_neighbours_and_raise_later(device, monkeypatch):
    monkeypatch.setattr(_deferred, "DEVICE_TYPES", {device.type})
    cloud, counts = torch.zeros(4, 3, device=device), torch.tensor([3, 2], device=device)
    rows, squares = point_search.stacked_knn(cloud, cloud, counts, counts, 1)
    assert (rows.tolist(), squares.tolist()) == ([[-1]] * 4, [[inf]] * 4)
    with pytest.raises(ValueError, match="counts or offsets must add up"):
        compat.synchronize()


@pytest.mark.parametrize(("points", "k"), [(601, 1), (601, 7), (70, 35), (6, 9)])
def test_knn_over_several_tiles(agrees, points, k):
    agrees(lambda *a: point_search.knn(*a, k), lattice(2, points), lattice(2, 6))


@pytest.mark.parametrize("sources", [2, 4, 601])
def test_three_nn_over_several_tiles(agrees, sources):
    agrees(point_search.three_nn, lattice(2, 9), lattice(2, sources))


def test_points_in_boxes_over_several_tiles(agrees):
    boxes = torch.cat([lattice(2, 37), torch.randint(-1, 3, (2, 37, 3)), torch.randn(2, 37, 1)], 2)
    boxes[:, ::2, 6], boxes[0, 3, 6], boxes[0, 5, 3:6] = 0, nan, inf
    points = lattice(2, 133) + torch.randint(2, (2, 133, 1)) * 0.1
    agrees(lambda *a: (points_in_boxes_all(*a), points_in_boxes_part(*a)), points, boxes)


@pytest.mark.parametrize(
    ("cell_size", "max_voxels", "max_points"),
    [([0.5, 1, 0.1], 1000, 2), ([1, 1], 4, 100), ([0.3], 99, 1), ([1e-4] * 3, 50, 3)],
)
def test_voxels_over_several_tiles(agrees, cell_size, max_voxels, max_points):
    grid = make_voxel_grid(cell_size, [-1] * len(cell_size) + [1.5] * len(cell_size))
    points = torch.cat([lattice(1, 601)[0], torch.randn(601, 2)], 1)
    agrees(lambda p: (*voxelize(p, grid, max_voxels, max_points), voxel_cells(p, grid)), points)


def test_voxels_of_points_that_all_lie_outside(agrees):
    grid = make_voxel_grid([1, 1, 1], [5, 5, 5, 7, 7, 7])
    agrees(lambda points: voxelize(points, grid, 3, 2), lattice(1, 9)[0])


@pytest.mark.skipif(INTERPRETED, reason="it needs a GPU's speed")
@pytest.mark.parametrize("points", [3000, 20_000, 70_001])
def test_a_whole_scan(agrees, points):
    cloud = torch.randn(2, points, 3).half().float()
    centres = cloud[:, :301]
    agrees(lambda xyz: furthest.furthest_point_sample(xyz, 300), cloud)
    agrees(lambda *a: point_search.ball_query(*a, 0, 0.2, 64), cloud, centres)
    agrees(lambda *a: point_search.knn(*a, 16), cloud, centres)
    grid = make_voxel_grid([0.1, 0.1, 0.2], [-2, -2, -2, 2, 2, 2])
    agrees(lambda points: voxelize(points, grid, 9000, 5), cloud[0])
