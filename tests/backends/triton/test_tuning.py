"""The choice among sparse convolution's launches, with a timer that only pretends."""

import pytest
import torch

from compat._ops.sparse.conv import sparse_conv
from compat._ops.sparse.geometry import make_window, submanifold_geometry
from compat.backends.triton import _tuning
from compat.backends.triton.sparse import conv
from compat.dispatch._checking import check_thread

pytestmark = pytest.mark.only_backend("triton")

CPU = torch.device("cpu")


class Kernel:
    """Each choice is named for the time that it takes."""

    def __init__(self):
        self.timings = 0

    def run(self, choice):
        self.last = choice
        return torch.tensor([torch.nan, -0.0 if choice < 0 else 0.0])

    def time_of(self, run, device):
        self.timings += 1
        run()
        return self.last

    def chosen(self, choices=(9, 7, 5, 8), kind="a layer", rows=5000):
        _tuning.run_tuned(self.run, choices, kind, rows, CPU)
        return self.last


@pytest.fixture
def kernel(backend, monkeypatch):
    kernel = Kernel()
    monkeypatch.setattr(_tuning, "INTERPRETED", False)
    monkeypatch.setattr(_tuning, "_chosen", {})
    monkeypatch.setattr(_tuning, "_time_of", kernel.time_of)
    return kernel


def test_the_quickest_is_found_once_for_a_kind_and_a_range_of_rows(kernel):
    assert kernel.chosen() == 5
    once = kernel.timings
    assert {kernel.chosen(rows=rows) for rows in range(4096, 16384, 97)} == {5}
    assert kernel.timings == once
    kernel.chosen(rows=16384)
    kernel.chosen(kind="another layer")
    assert kernel.timings == 3 * once


def test_a_small_gain_is_taken_for_noise(kernel):
    assert kernel.chosen((100, 97)) == 100


def test_a_choice_that_changes_a_bit_cannot_win(kernel):
    assert kernel.chosen((9, -1, 7)) == 7


@pytest.mark.parametrize(("name", "value"), [("INTERPRETED", True), ("is_capturing", bool)])
def test_nothing_is_timed_when_interpreted_or_captured(kernel, monkeypatch, name, value):
    with monkeypatch.context() as patch:
        patch.setattr(_tuning, name, value)
        assert (kernel.chosen(), kernel.timings) == (9, 0)
    assert kernel.chosen() == 5
    monkeypatch.setattr(_tuning, name, value)
    assert kernel.chosen() == 5


def test_nothing_is_timed_in_a_check_or_on_few_rows(kernel):
    assert check_thread.run(kernel.chosen, CPU) == kernel.chosen(rows=700) == 9
    assert (kernel.timings, _tuning._chosen) == (0, {})


def test_deterministic_mode_ignores_what_was_found(kernel, request):
    assert kernel.chosen() == 5
    request.getfixturevalue("deterministic")
    assert kernel.chosen() == kernel.chosen(kind="another layer") == 9


@pytest.mark.parametrize("place", [-2, -1])
def test_other_blocks_give_the_same_layer(agrees, monkeypatch, place):
    def run_after_another(run, choices, *_):
        run(choices[0])
        return run(choices[place])

    def layer(features, weight, indices):
        geometry = submanifold_geometry(indices, (9,), 1, make_window(1, 3))
        return sparse_conv(features, weight, None, geometry)

    monkeypatch.setattr(conv, "run_tuned", run_after_another)
    features, weight = (torch.randn(shape, requires_grad=True) for shape in ([4, 40], [48, 3, 40]))
    agrees(layer, features, weight, torch.tensor([[0, 1], [0, 2], [0, 2], [0, 7]]))
