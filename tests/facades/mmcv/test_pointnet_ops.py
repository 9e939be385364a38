"""Point searches, grouping and the 3D RoI pools, against plain loops and hand-worked cases."""

import itertools
import math

import pytest
import torch

from compat.backends._shared.points import pairs as _point_pairs
from compat.mmcv.ops.assign_score_withk import assign_score_withk
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.chamfer_distance import chamfer_distance
from compat.mmcv.ops.furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
)
from compat.mmcv.ops.gather_points import gather_points
from compat.mmcv.ops.group_points import GroupAll, QueryAndGroup, grouping_operation
from compat.mmcv.ops.knn import knn
from compat.mmcv.ops.points_sampler import PointsSampler
from compat.mmcv.ops.roiaware_pool3d import RoIAwarePool3d
from compat.mmcv.ops.roipoint_pool3d import RoIPointPool3d
from compat.mmcv.ops.three_interpolate import three_interpolate
from compat.mmcv.ops.three_nn import three_nn


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_point_pairs, "_PAIRS_ON_A_CPU", 150)


def lattice(points):
    """Whole coordinates, so that distances tie and fall on a ball's edges."""
    return torch.randint(4, (2, points, 3)).float()


def squares(centres, points):
    return (centres[:, :, None] - points[:, None]).square().sum(3)


def on_a_line(*places):
    return torch.tensor([[[place, 0.0, 0.0] for place in places]])


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(actual, expected, *leaves):
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, leaves, grad, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(actual, leaves, grad, retain_graph=True), wanted)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 2), (2, 3)])
def test_ball_query_matches_a_loop(low, high, backend):
    points, centres = lattice(30), lattice(9)
    actual = ball_query(low, high, 6, points, centres)
    assert actual.dtype == torch.int32
    for row, distances in zip(
        actual.flatten(0, 1), squares(centres, points).flatten(0, 1), strict=True
    ):
        found = [n for n, d in enumerate(distances.tolist()) if d == 0 or low**2 <= d < high**2]
        assert row.tolist() == (found + (found[:1] or [0]) * 6)[:6]


def test_stacked_samples_count_from_their_own_start(backend):
    points, centres = on_a_line(0, 5, 1, 9, 0)[0], on_a_line(0, 9, 0)[0]
    counts = torch.tensor([3, 0, 2]).int(), torch.tensor([2, 0, 1]).int()
    indices = ball_query(0, 2, 3, points, centres, *counts)
    assert indices.tolist() == [[0, 2, 0], [-1, 0, 0], [1, 1, 1]]
    grouped = grouping_operation(torch.arange(5.0)[:, None], indices.clamp(min=0), *counts)
    assert grouped.tolist() == [[[0, 2, 0]], [[0, 0, 0]], [[4, 4, 4]]]


def test_the_empty_balls_of_a_sample_without_points_group_to_zeros(backend):
    counts = torch.tensor([0, 2]).int(), torch.tensor([1, 1]).int()
    indices = ball_query(0, 2, 2, on_a_line(0, 1)[0], on_a_line(0, 0)[0], *counts).clamp(min=0)
    grouped = grouping_operation(torch.tensor([[5.0], [6]]), indices, *counts)
    assert grouped.tolist() == [[[0, 0]], [[5, 6]]]
    with pytest.raises(ValueError, match="indices"):
        grouping_operation(torch.ones(2, 1), torch.ones_like(indices), *counts)


@pytest.mark.parametrize("k", [1, 3, 30])
def test_knn_is_a_stable_sort_by_distance(k, backend):
    points, centres = lattice(30), lattice(9)
    expected = squares(centres, points).sort(stable=True).indices[..., :k].mT.int()
    torch.testing.assert_close(knn(k, points, centres), expected)
    torch.testing.assert_close(knn(k, points.mT, centres.mT, transposed=True), expected)


def test_three_nn_and_chamfer_match_all_pairs(backend):
    left, right = leaf(2, 9, 3), leaf(2, 20, 3)
    nearest, (distances, indices) = (
        squares(left, right).topk(3, largest=False),
        three_nn(left, right),
    )
    assert torch.equal(indices, nearest.indices.int())
    assert_same_with_gradients(distances, nearest.values.sqrt(), left, right)
    results, table = (
        chamfer_distance(left[..., :2], right[..., :2]),
        squares(left[..., :2], right[..., :2]),
    )
    for side, nearest in enumerate([table.min(2), table.min(1)]):
        assert torch.equal(results[2 + side], nearest.indices.int())
        assert_same_with_gradients(results[side], nearest.values, left, right)


def test_missing_neighbours_are_far_and_a_zero_distance_has_a_gradient(backend):
    target = on_a_line(3).requires_grad_()
    distances, indices = three_nn(target, on_a_line(1, 3))
    assert (distances.tolist(), indices.tolist()) == ([[[0, 2, math.inf]]], [[[1, 0, 0]]])
    distances.sum().backward()
    assert target.grad.tolist() == [[[1, 0, 0]]]


def test_furthest_points_match_a_loop(backend):
    points, expected = lattice(20), [[0], [0]]
    table = squares(points, points)
    for chosen, rows in zip(expected, table.tolist(), strict=True):
        for _ in range(23):
            gaps = [min(row[n] for n in chosen) for row in rows]
            chosen.append(gaps.index(max(gaps)))
    assert furthest_point_sample(points, 24).tolist() == expected
    assert furthest_point_sample_with_dist(table, 24).tolist() == expected


def test_points_that_are_not_finite_are_passed_over(backend):
    points = on_a_line(0, math.nan, 1, math.inf, 5)
    assert furthest_point_sample(points, 3).tolist() == [[0, 4, 2]]
    assert furthest_point_sample_with_dist(squares(points, points), 3).tolist() == [[0, 4, 2]]
    assert knn(4, points, points[:, :1]).flatten().tolist() == [0, 2, 4, 1]
    assert ball_query(0, 9, 3, points, points[:, :2]).tolist() == [[[0, 2, 4], [0, 0, 0]]]


def test_samplers_take_their_own_ranges(backend):
    points, features = on_a_line(0, 1, 3, 0, 1, 3), torch.tensor([[[0.0, 9, 0, 0, 9, 0]]])
    assert PointsSampler([2, 2], ["F-FPS", "D-FPS"], [3, -1])(points, features).tolist() == [
        [0, 1, 3, 5]
    ]
    assert PointsSampler([2], ["FS"])(points, features).tolist() == [[0, 1, 0, 2]]


def test_gathers_match_indexing(backend):
    features, weight, indices = leaf(2, 4, 7), leaf(2, 5, 3), torch.randint(7, (2, 5, 3))
    expected = torch.stack([features[n][:, indices[n]] for n in range(2)])
    assert_same_with_gradients(grouping_operation(features, indices.int()), expected, features)
    assert_same_with_gradients(gather_points(features, indices[..., 0]), expected[..., 0], features)
    mixed = torch.einsum("bcnk,bnk->bcn", expected, weight)
    assert_same_with_gradients(
        three_interpolate(features, indices, weight), mixed, features, weight
    )


def test_assigned_scores_match_a_loop(backend):
    scores, points, centres = leaves = leaf(2, 3, 2, 4), leaf(2, 6, 4, 5), leaf(2, 6, 4, 5)
    indices, expected = torch.randint(6, (2, 3, 2)), torch.zeros(2, 5, 3, 2).double()
    for b, n, k in itertools.product(range(2), range(3), range(2)):
        offsets = points[b, indices[b, n, k]] - centres[b, indices[b, n, 0]]
        expected[b, :, n, k] = scores[b, n, k] @ offsets
    assert_same_with_gradients(assign_score_withk(*leaves, indices), expected, *leaves)


def test_groups_hold_unrounded_offsets_then_features(backend):
    points, features = on_a_line(0, 1001, 1004), torch.tensor([[[5.0, 6, 7]]]).half()
    with torch.autocast("cpu"):
        grouped = QueryAndGroup(4, 3, normalize_xyz=True)(points, on_a_line(1002), features)
        whole = GroupAll()(points, None, features)
    assert grouped[0, ::3, 0].tolist() == [[-0.25, 0.5, -0.25], [6, 7, 6]]
    assert whole[0, ::3, 0].tolist() == [[0, 1001, 1004], [5, 6, 7]]
    nearest = QueryAndGroup(None, 2, use_xyz=False)(points, on_a_line(1003), features)
    assert nearest.tolist() == [[[[7, 6]]]]


def test_uniform_sampling_pads_with_any_of_the_balls_points(backend):
    layer = QueryAndGroup(
        2, 40, uniform_sample=True, return_unique_cnt=True, return_grouped_idx=True
    )
    _, counts, indices = layer(on_a_line(9, 0, 1), on_a_line(0, 9))
    assert (counts.tolist(), indices[0, 0, :2].tolist()) == ([[2, 1]], [1, 2])
    assert [set(row[2:]) for row in indices[0].tolist()] == [{1, 2}, {0}]


def scene():
    """Points, boxes, and for each box its points with their places in it, from 0 to 1."""
    points, boxes = leaf(70, 3), torch.randn(4, 7).double()
    boxes[:, 2], boxes[:, 3:6], boxes[1, 0] = -1, boxes[:, 3:6].abs() + 1.5, 50
    members = [{} for _ in boxes]
    for inside, (x, y, z, dx, dy, dz, yaw) in zip(members, boxes.tolist(), strict=True):
        for row, (px, py, pz) in enumerate(points.tolist()):
            turned = complex(px - x, py - y) / complex(math.cos(yaw), math.sin(yaw))
            place = turned.real / dx + 0.5, turned.imag / dy + 0.5, (pz - z) / dz
            if all(0 < share < 1 for share in place):
                inside[row] = place
    return points, boxes, members


@pytest.mark.parametrize("limit", [3, 128])
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_roiaware_pooling_matches_a_loop(mode, limit, backend):
    (points, boxes, members), features, size, voxels = scene(), leaf(70, 2), (2, 1, 3), {}
    for box, inside in enumerate(members):
        for row, place in inside.items():
            cell = [int(share * cells) for share, cells in zip(place, size, strict=True)]
            voxels.setdefault((box, *cell), []).append(row)
    expected = torch.zeros(4, *size, 2).double()
    for voxel, rows in voxels.items():
        kept = features[rows[: limit - 1]]
        expected[voxel] = kept.amax(0) if mode == "max" else kept.mean(0)
    layer = RoIAwarePool3d(size, limit, mode)
    assert_same_with_gradients(layer(boxes, points, features), expected, features)
    assert layer(boxes[:0], points, features).shape == (0, *size, 2)


@pytest.mark.parametrize("count", [2, 60])
def test_roipoint_pooling_matches_a_loop(count, backend):
    (points, boxes, members), features = scene(), leaf(70, 2)
    rows, expected = torch.cat([points, features], 1), torch.zeros(4, count, 5).double()
    for box, inside in enumerate(members):
        if inside:
            expected[box] = rows[(list(inside) * count)[:count]]
    pooled, empty = RoIPointPool3d(count)(points[None], features[None], boxes[None])
    assert empty[0].tolist() == [int(not inside) for inside in members]
    assert_same_with_gradients(pooled[0], expected, points, features)


@pytest.mark.parametrize(("batch", "points", "centres"), [(0, 4, 2), (2, 0, 2), (2, 4, 0)])
def test_empty_inputs_give_results_of_the_right_shape(batch, points, centres, backend):
    xyz, middles = torch.zeros(batch, points, 3), torch.zeros(batch, centres, 3)
    assert ball_query(0, 1, 5, xyz, middles).shape == (batch, centres, 5)
    assert knn(5, xyz, middles).shape == (batch, 5, centres)
    assert three_nn(middles, xyz)[0].shape == (batch, centres, 3)
    assert chamfer_distance(xyz[..., :2], middles[..., :2])[1].shape == (batch, centres)
    pooled, _ = RoIPointPool3d(5)(xyz, xyz, torch.ones(batch, centres, 7))
    assert pooled.shape == (batch, centres, 5, 6)


XYZ, INDICES = torch.zeros(1, 3, 3), torch.tensor([[[0, 1, 3]]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ball_query(1, 1, 2, XYZ, XYZ), "min_radius"),
        (lambda: ball_query(0, 1, 2, XYZ, XYZ[0]), "center_xyz"),
        (lambda: ball_query(0, 1, 2, XYZ[0], XYZ[0], *INDICES[0, [0, 0]]), "xyz_batch_cnt"),
        (lambda: knn(0, XYZ), "k must"),
        (lambda: three_nn(XYZ, XYZ.int()), "source"),
        (lambda: chamfer_distance(XYZ, XYZ), "xyz1"),
        (lambda: furthest_point_sample(XYZ[:, :0], 1), "points_xyz has no points"),
        (lambda: furthest_point_sample_with_dist(XYZ[:, :2], 1), "points_dist"),
        (lambda: PointsSampler([1], ["F-FPS"])(XYZ, None), "features"),
        (lambda: grouping_operation(XYZ, INDICES), "indices holds 3"),
        (lambda: gather_points(XYZ, -INDICES[0]), "indices holds -3"),
        (lambda: three_interpolate(XYZ, INDICES % 3, XYZ), "weight"),
        (
            lambda: assign_score_withk(
                XYZ[None, :, :, :1], XYZ[:, :, None], XYZ[:, :, None], INDICES
            ),
            "knn_idx",
        ),
        (lambda: RoIAwarePool3d(0)(torch.ones(1, 7), XYZ[0], XYZ[0]), "out_size"),
        (lambda: RoIPointPool3d()(XYZ, XYZ, XYZ), "boxes3d"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
