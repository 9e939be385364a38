"""The self-check on real calls of attention."""

import pytest
import torch
import torch_npu
from attention_calls import batch, on_the_npu, packed
from torch_npu import simulator

import compat
from compat._ops.attention.dot_product import attention
from compat.dispatch._checking import parts, trial
from compat.dispatch._checking.trial import Outcome

from ....ops.attention.formula import assert_matches_formula

pytestmark = pytest.mark.usefixtures("first_use")
BF16 = torch.bfloat16


def served_rightly_by_plain_torch(call):
    with pytest.warns(compat.FallbackWarning) as caught, compat.trace() as trace:
        assert_matches_formula(attention, call, False, 2**-7, "npu")
    assert any("set aside" in str(warning.message) for warning in caught)
    assert [each.backend for each in trace.calls] == ["portable"]
    return trace.calls[0].declined["ascend"]


@pytest.mark.parametrize("name", ["npu_fusion_attention", "npu_fusion_attention_grad"])
@pytest.mark.parametrize(
    "call", [batch(50, 70, causal=True), packed([30, 0, 41], [9, 5, 60], dtype=BF16)]
)
def test_a_wrong_kernel_is_set_aside(name, call):
    with simulator.fault(name):
        assert ("gradient" in served_rightly_by_plain_torch(call)) == name.endswith("grad")


@pytest.mark.filterwarnings("ignore:(?!.*set aside):compat.FallbackWarning")
def test_a_fault_that_shows_only_on_long_sequences_is_found(monkeypatch):
    right = torch_npu.npu_fusion_attention

    def forgets_far_keys(*args, **options):
        return right(*args, **options | {"sparse_mode": 4, "pre_tockens": 256, "next_tockens": 0})

    monkeypatch.setattr(torch_npu, "npu_fusion_attention", forgets_far_keys)
    with compat.strict():
        attention(**on_the_npu(batch(200, 200, 1, causal=True)))
    served_rightly_by_plain_torch(batch(400, 400, 1, causal=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: batch(2048, 2048, 1, 4, 128, BF16, causal=True),
        lambda: packed(
            *[[1024, 700, 1024, 3, 333]] * 2, heads=4, depth=16, dtype=BF16, dropout=0.1
        ),
        lambda: batch(512, 512, 1, 4, 96, BF16, bias=torch.randn(4, 512, 512).to(BF16)),
    ],
    ids=["causal", "packed", "bias"],
)
def test_large_right_calls_pass_in_bfloat16(monkeypatch, make):
    monkeypatch.setattr(parts, "PRODUCTS", 2**30)  # So the first is checked in part.
    outcomes, check = [], trial.check

    def noted(*args):
        outcomes.append(check(*args))
        return outcomes[-1]

    monkeypatch.setattr(trial, "check", noted)
    with compat.strict():
        attention(**on_the_npu(make()))
    assert outcomes == [Outcome.PASSED]
