"""The self-check on attention calls that are too large for the host to repeat whole."""

import pytest
import torch

from compat._ops import all_ops
from compat._ops.attention.dot_product import attention
from compat.dispatch import backends
from compat.dispatch._checking import check_thread, parts, trial
from compat.dispatch._checking.trial import Outcome

from ..ops.attention.formula import draw_call, seeded_options

CPU = torch.device("cpu")
right = backends()["portable"].kernels["attention"].run


def outcome(add_backend, kernel, call):
    def check():
        attention(**call, with_lse=True)
        args = check_thread.first_calls()["attention"]
        random_state = torch.get_rng_state()
        found = trial.check(all_ops()["attention"], "vendor", args, True, 0)
        assert torch.equal(torch.get_rng_state(), random_state)
        return found

    add_backend("vendor").kernel("attention")(kernel)
    return check_thread.run(check, CPU)


@pytest.fixture(params=[300, 8000], autouse=True)
def _small_budget(request, monkeypatch):
    monkeypatch.setattr(parts, "PRODUCTS", request.param)
    monkeypatch.setattr(parts, "MOST_BUDGETS", float("inf"))


@pytest.mark.parametrize("seed", range(16))
def test_a_part_has_the_results_and_gradients_of_the_whole(add_backend, monkeypatch, seed):
    # Without shaking, nothing can excuse a difference.
    monkeypatch.setattr("compat.dispatch._checking.judging._SHAKES", 0)
    found = outcome(add_backend, right, draw_call(seeded_options(seed), seed))
    assert found in (Outcome.PASSED, Outcome.UNDECIDED)


def _unscaled(q, k, v, scale, *others):
    return right(q, k, v, 1.0, *others)


def _from_the_other_corner(q, k, v, scale, left, right_side, bottom_right, *others):
    return right(q, k, v, scale, left, right_side, not bottom_right, *others)


def _with_heads_exchanged_in_the_lse(*args):
    out, lse = right(*args)
    return out, lse.mT.reshape(lse.shape)


@pytest.mark.parametrize(
    "kernel", [_unscaled, _from_the_other_corner, _with_heads_exchanged_in_the_lse]
)
def test_a_vendors_usual_traps_are_caught_even_under_dropout(add_backend, kernel):
    q, k = (torch.randn(rows, 4, 8, requires_grad=True) for rows in (70, 90))
    call = {"q": q, "k": k, "v": k, "causal": True, "dropout": 0.2}
    call["cu_seqlens_q"] = torch.tensor([0, 40, 64, 70])
    call["cu_seqlens_k"] = torch.tensor([0, 70, 90, 90])
    assert str(outcome(add_backend, kernel, call)).startswith("output ")
