import pytest
import torch

from compat._ops.points.balls import ball_lists, shell_query
from compat.backends._shared.points import pairs

from . import pointcept_loops as loops
from .helpers import on_a_line

pytestmark = pytest.mark.only_backend("cpu", "portable", "reference")


def grid(points, side):
    """Whole coordinates, so that distances tie and fall on a ball's edges."""
    return torch.randint(-side, side, (points, 3)).float()


@pytest.fixture(autouse=True)
def _a_few_chunks(monkeypatch, _small_chunks):
    monkeypatch.setattr(pairs, "_PAIRS_ON_A_CPU", 2**16)


@pytest.mark.verifies("ball_lists")
@pytest.mark.parametrize(("radius", "most"), [(2, 1000), (5, 7), (30, 150), (0, 5)])
def test_each_list_has_the_first_points_of_its_ball(backend, radius, most):
    sizes = [19, 0, 451, 1]
    xyz = grid(sum(sizes), 5)
    expected = [
        [row for row, square in candidates if square < radius**2][:most]
        for candidates in loops.squares_in_own_sample(xyz, xyz, sizes, sizes)
    ]
    neighbours, spans = ball_lists(xyz, torch.tensor(sizes), radius, most)
    assert neighbours.dtype == spans.dtype == torch.int32
    assert neighbours.tolist() == [row for rows in expected for row in rows]
    assert [neighbours[start : start + length].tolist() for start, length in spans] == expected


def test_a_point_that_is_not_finite_is_in_no_list(backend):
    xyz = on_a_line(0, torch.nan, 0.5, torch.inf)[0]
    neighbours, spans = ball_lists(xyz, torch.tensor([4]), 1, 9)
    assert (neighbours.tolist(), spans[:, 1].tolist()) == ([0, 2, 0, 2], [2, 0, 2, 0])


@pytest.mark.verifies("shell_query")
@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(("low", "high", "count"), [(0, 2, 16), (2, 3, 7), (0, 0.5, 1)])
def test_a_shell_gives_the_cuda_kernels_points_in_its_order(backend, low, high, count, spread):
    sizes, centre_sizes = [23, 0, 300, 5], [7, 2, 390, 0]
    xyz, centres = grid(sum(sizes), 4), grid(sum(centre_sizes), 5)
    expected = []
    for candidates in loops.squares_in_own_sample(xyz, centres, sizes, centre_sizes):
        found = loops.in_shell(candidates, low, high)
        found = loops.spread_evenly(found, count) if spread else found
        expected.append([row for row, _ in loops.padded(found, count)])
    counts = torch.tensor([sizes, centre_sizes])
    assert shell_query(xyz, centres, *counts, count, low, high, spread).tolist() == expected


def test_the_order_is_a_heapsorts_that_builds_no_heap(backend):
    # The first point is taken for the furthest, and goes last. Then 4 and 3 come to the root.
    xyz, counts = on_a_line(1, 4, 2, 3)[0], torch.tensor([[4], [1]])
    assert shell_query(xyz, xyz[:1] * 0, *counts, 5, 0, 9, True).tolist() == [[2, 3, 1, 0, -1]]


def test_a_point_that_touches_the_centre_is_in_every_shell(backend):
    xyz, counts = on_a_line(0.004, 0.003, 1, 2)[0], torch.tensor([[4], [1]])
    assert shell_query(xyz, xyz[:1] * 0, *counts, 3, 1, 2, False).tolist() == [[1, 2, -1]]


@pytest.mark.only_backend("cpu")
def test_a_crowded_shell_is_spread_over_its_first_2048_points(backend):
    xyz, counts = grid(2500, 9), torch.tensor([[2500], [1]])
    (candidates,) = loops.squares_in_own_sample(xyz, xyz[:1], [2500], [1])
    expected = [row for row, _ in loops.spread_evenly(candidates[:2048], 11)]
    assert shell_query(xyz, xyz[:1], *counts, 11, 0, 99, True).tolist() == [expected]
