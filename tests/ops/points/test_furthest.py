"""Furthest-point sampling, against a plain loop and a hand-worked case."""

import math

import pytest
import torch

from compat._ops.points.furthest import stacked_furthest_point_sample
from compat.mmcv.ops.ball_query import ball_query
from compat.mmcv.ops.furthest_point_sample import (
    furthest_point_sample,
    furthest_point_sample_with_dist,
)
from compat.mmcv.ops.knn import knn

from .helpers import lattice, on_a_line, squares


@pytest.mark.verifies("furthest_point_sample", "furthest_point_sample_with_dist")
def test_furthest_points_match_a_loop(backend):
    points, expected = lattice(20), [[0], [0]]
    table = squares(points, points)
    for chosen, rows in zip(expected, table.tolist(), strict=True):
        for _ in range(23):
            gaps = [min(row[n] for n in chosen) for row in rows]
            chosen.append(gaps.index(max(gaps)))
    assert furthest_point_sample(points, 24).tolist() == expected
    assert furthest_point_sample_with_dist(table, 24).tolist() == expected


@pytest.mark.verifies("stacked_furthest_point_sample")
@pytest.mark.parametrize("axes", [1, 2, 3, 7])
def test_stacked_furthest_points_match_a_loop(axes, backend, spare_pairs):
    sizes, picks, expected = [20, 0, 4, 6, 17], [9, 0, 6, 0, 1], []
    points = torch.randint(-2, 3, (47, axes)).float()
    table = squares(points[None], points[None])[0].tolist()
    for rows, count in zip(torch.arange(47).split(sizes), picks, strict=True):
        rows, chosen = rows.tolist(), []
        for _ in range(count):
            gaps = [min((table[row][n] for n in chosen), default=0) for row in rows]
            chosen.append(rows[gaps.index(max(gaps))])
        expected += chosen
    actual = stacked_furthest_point_sample(points, torch.tensor(sizes), torch.tensor(picks))
    assert (actual.dtype, actual.tolist()) == (torch.int32, expected)


@pytest.mark.parametrize(
    ("picks", "message"),
    [([1, 1], "asks for 1 points of sample 1, which has none"), ([-1, 0], "must be at least 0")],
)
def test_impossible_choices_are_named(picks, message):
    with pytest.raises(ValueError, match=f"pick_counts {message}"):
        stacked_furthest_point_sample(torch.zeros(4, 3), torch.tensor([4, 0]), torch.tensor(picks))


def test_points_that_are_not_finite_are_passed_over(backend):
    points = on_a_line(0, math.nan, 1, math.inf, 5)
    assert furthest_point_sample(points, 3).tolist() == [[0, 4, 2]]
    assert furthest_point_sample_with_dist(squares(points, points), 3).tolist() == [[0, 4, 2]]
    assert knn(4, points, points[:, :1]).flatten().tolist() == [0, 2, 4, 1]
    assert ball_query(0, 9, 3, points, points[:, :2]).tolist() == [[[0, 2, 4], [0, 0, 0]]]
