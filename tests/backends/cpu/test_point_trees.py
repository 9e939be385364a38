"""The C++ searches through their tree: in any number of axes, and among many equal points."""

from math import inf, nan

import pytest
import torch

import compat
from compat._ops.points import balls, furthest, search, vector_pool
from compat.backends._shared.compiled import native

pytestmark = pytest.mark.only_backend("cpu")


def padded(points, axes, value, reach=6):
    """A lattice, so that nothing is rounded, in which every other point on average is padding."""
    cloud = torch.randint(-reach, reach, (points, axes)).float()
    cloud[torch.rand(points) < 0.5] = value
    return cloud * torch.tensor([1.0, -1.0])[torch.randint(2, (points, 1))] if value == 0 else cloud


def assert_equals_the_reference(results):
    with compat.use_backend("reference"):
        expected = results()
    torch.set_num_threads(3)
    torch.testing.assert_close(results(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("value", [0.0, 2.0**100, nan])
def test_padding_changes_no_result_and_no_tie(value, backend):
    points, centres = (padded(2 * n, 3, value).view(2, n, 3) for n in (700, 400))
    assert_equals_the_reference(
        lambda: [
            search.knn(points, centres, 7),
            search.three_nn(centres, points),
            search.chamfer_distance(points[..., :2], centres[..., :2]),
            search.ball_query(points, centres, 0, 2, 6),
            search.ball_query(points, centres, 3, 4, 3),
            furthest.furthest_point_sample(points, 400),
        ]
    )


@pytest.mark.parametrize("value", [0.0, inf, nan])
def test_padding_changes_no_shell_and_no_vector_pool(value, backend):
    sizes, centre_sizes = torch.tensor([30, 500]), torch.tensor([10, 400])
    points, centres = padded(530, 3, value), padded(410, 3, value)
    stacks, features = (points, centres, sizes, centre_sizes), torch.ones(530, 1)
    assert_equals_the_reference(
        lambda: [
            balls.ball_lists(points, sizes, 2.5, 9),
            balls.shell_query(*stacks, 5, 1.5, 3, False),
            balls.shell_query(*stacks, 5, 0, 3, True),
            vector_pool.stacked_neighbours(*stacks, 2, 7, True),
            vector_pool.vector_pool(features, *stacks, 2, 7, False, (2, 2, 2), True),
        ]
    )


@pytest.mark.parametrize(("axes", "k"), [(1, 9), (2, 60), (3, 9), (4, 1), (8, 9)])
def test_stacks_of_any_axes_equal_the_reference(axes, k, backend):
    sizes, centre_sizes = torch.tensor([40, 900, 0, 300]), torch.tensor([400, 500, 3, 0])
    points, centres = padded(1240, axes, 0.0), padded(903, axes, 0.0)
    points[50::97, -1], points[:, : axes // 4] = nan, 1  # The first axes may tell nothing.
    stacks = points, centres, sizes, centre_sizes
    assert_equals_the_reference(
        lambda: [
            search.stacked_knn(*stacks, k),
            search.stacked_radius(*stacks, axes, k),
            furthest.stacked_furthest_point_sample(points, sizes, torch.tensor([50, 420, 0, 1])),
        ]
    )


def pairs_compared(points, centres):
    clouds = points[None], centres[None], None, None
    counts = torch.tensor([len(points)])
    stacks = points, centres, counts, counts
    results = {
        "lists": native().ball_lists(points, counts, 0.2, 100),
        "spread": native().shell_query(*stacks, 16, 0.0, 0.2, 1e-5, 2048),
        "neighbours": native().stacked_neighbours(*stacks, 0.1, 4, False),
        "cells": native().cell_members(*stacks, 0.1, 4, True, (2, 2, 2), False),
        "firsts": native().cell_members(*stacks, 0.1, 4, False, (2, 2, 2), True),
        "nearest": native().nearest_points(*clouds, 16),
        "ball": native().ball_query(*clouds, 0.0, 0.04, 16, False),
        "shell": native().ball_query(*clouds, 0.03, 0.04, 16, False),
        "furthest": native().furthest_points(points[None], None, None, len(points)),
    }
    return {name: int(outputs[-1]) for name, outputs in results.items()}


@pytest.mark.parametrize(
    ("value", "which"),
    [
        (0, "both"),
        (0, "points"),
        (1e10, "centres"),
        (1e30, "centres"),
        (inf, "both"),
        (nan, "both"),
    ],
)
def test_padding_leaves_the_work_linear(value, which, backend):
    """Were half of the searches to meet half of the points, they would average 4,000 pairs."""
    points, centres = torch.randn(2, 16_000, 3)
    if which != "centres":
        points[8000:] = value
    if which != "points":
        centres[torch.randperm(16_000)[:8000]] = value
    for name, pairs in pairs_compared(points, centres).items():
        assert 0 < pairs < 16_000 * 1000, name


def test_a_crowd_behind_the_other_points_is_not_searched_whole(backend):
    """Jitter leaves padding all but equal, so each of its balls holds all 8,000 of it."""
    points = torch.randn(1, 16_000, 3) + 9
    points[:, 8000:] = torch.randn(8000, 3) * 1e-3
    _, pairs = native().ball_query(points, points, None, None, 0.0, 0.04, 16, False)
    assert pairs < 16_000 * 1000
