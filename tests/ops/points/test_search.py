"""Searches for neighbours, against plain loops and hand-worked cases."""

import math

import pytest
import torch

from compat._ops import all_ops
from compat._ops.points.search import stacked_knn, stacked_radius
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.chamfer_distance import chamfer_distance
from compat.mmcv.ops.group_points import grouping_operation
from compat.mmcv.ops.knn import knn
from compat.mmcv.ops.three_nn import three_nn

from .helpers import assert_same_with_gradients, lattice, leaf, on_a_line, squares


@pytest.mark.verifies("ball_query")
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


@pytest.mark.verifies("stacked_ball_query")
@pytest.mark.parametrize(("low", "high"), [(0, 2), (2, 3)])
def test_stacked_ball_query_matches_a_loop(low, high, backend):
    """It calls the op itself: on plain torch, the facade searches one sample at a time."""
    sizes, centre_sizes, expected = [23, 0, 7], [5, 1, 3], []
    points, centres = lattice(30)[0] - 2, lattice(9)[0] - 2
    for own_points, own in zip(points.split(sizes), centres.split(centre_sizes), strict=True):
        for distances in squares(own[None], own_points[None])[0].tolist():
            found = [n for n, d in enumerate(distances) if d == 0 or low**2 <= d < high**2]
            expected.append((found + found[:1] * 5)[:5] or [-1, 0, 0, 0, 0])
    counts = torch.tensor(sizes).int(), torch.tensor(centre_sizes).int()
    actual = all_ops()["stacked_ball_query"].function(points, centres, *counts, low, high, 5)
    assert actual.tolist() == expected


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
    grouped = grouping_operation(torch.tensor([[5.0], [6]]), torch.ones_like(indices), *counts)
    assert grouped.tolist() == [[[0, 0]], [[6, 6]]]


@pytest.mark.verifies("knn")
@pytest.mark.parametrize("k", [1, 3, 30])
def test_knn_is_a_stable_sort_by_distance(k, backend):
    points, centres = lattice(30), lattice(9)
    expected = squares(centres, points).sort(stable=True).indices[..., :k].mT.int()
    torch.testing.assert_close(knn(k, points, centres), expected)
    torch.testing.assert_close(knn(k, points.mT, centres.mT, transposed=True), expected)


def stacks(axes):
    """Signed lattices with a few broken points, their counts, and the squares within samples."""
    sizes, centre_sizes = torch.tensor([23, 0, 7, 4, 20]), torch.tensor([5, 1, 3, 0, 6])
    points, centres = (torch.randint(-2, 3, (n, axes)).float() for n in (54, 15))
    points[1, 0], points[24, -1], centres[2, 0] = math.nan, math.inf, math.nan
    table = squares(centres[None], points[None])[0].nan_to_num(math.inf, math.inf)
    owners, centre_owners = torch.repeat_interleave(sizes), torch.repeat_interleave(centre_sizes)
    table[centre_owners[:, None] != owners] = math.inf
    return (points, centres, sizes, centre_sizes), table


@pytest.mark.verifies("stacked_knn")
@pytest.mark.parametrize(("axes", "k"), [(1, 3), (2, 1), (3, 9), (7, 50)])
def test_stacked_knn_is_a_stable_sort_within_each_sample(axes, k, backend, spare_pairs):
    arguments, table = stacks(axes)
    expected, rows = (each[:, :k] for each in table.sort(stable=True))
    rows = torch.where(expected.isinf(), -1, rows).int()
    torch.testing.assert_close(stacked_knn(*arguments, k), (rows, expected))


@pytest.mark.verifies("stacked_radius")
@pytest.mark.parametrize(("axes", "radius"), [(1, 1), (2, 0), (2, math.inf), (3, 2), (8, 5)])
def test_stacked_radius_matches_a_loop(axes, radius, backend, spare_pairs):
    arguments, table = stacks(axes)
    inside = [[n for n, square in enumerate(row) if square < radius**2] for row in table.tolist()]
    expected = [(rows + [-1] * 5)[:5] for rows in inside]
    assert stacked_radius(*arguments, radius, 5).tolist() == expected


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[3, 2], [2, 2]], r"point_counts must hold counts that add up to 4, not \[3, 2\]"),
        ([[2, 2], [5, -1]], "centre_counts must hold counts"),
        ([[2, 2], [4]], r"centre_counts must have shape \[2\]"),
    ],
)
def test_counts_that_do_not_add_up_are_named(counts, message):
    with pytest.raises(ValueError, match=message):
        stacked_knn(torch.zeros(4, 3), torch.zeros(4, 3), *map(torch.tensor, counts), 1)


@pytest.mark.verifies("three_nn", "chamfer_distance")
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
