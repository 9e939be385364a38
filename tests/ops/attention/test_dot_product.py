"""Dot-product attention against a float64 formula and hand-worked cases."""

import pytest
import torch

from compat._ops.attention.dot_product import attention, attention_backward
from tests.ops.attention.formula import (
    OPTIONS,
    assert_matches_formula,
    attention_by_formula,
    draw_call,
    moved,
    seeded_options,
)

pytestmark = pytest.mark.usefixtures("backend_or_its_successors")
# One rounding of the result. The slopes and the sinks are in float32 beside float64 too.
SHARES = {torch.float64: 1e-7, torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}


@pytest.fixture
def backend_or_its_successors(backend):
    from compat.dispatch._policy import may_decline

    with may_decline.override(True):
        yield


@pytest.mark.verifies("attention")
@pytest.mark.parametrize("option", ["none", *OPTIONS])
def test_each_option_alone(option):
    for seed in range(2):
        call = draw_call({option}, seed)
        assert_matches_formula(attention, call, option == "lse", SHARES[torch.float32])


@pytest.mark.parametrize("seed", range(48))
def test_seeded_combinations(seed):
    options, dtype = seeded_options(seed), list(SHARES)[seed % 4]
    call = draw_call(options, seed, dtype)
    assert_matches_formula(attention, call, "lse" in options, SHARES[dtype])


@pytest.mark.verifies("attention_backward")
@pytest.mark.parametrize("seed", range(12))
def test_backward_alone_gives_the_formulas_gradients(seed):
    among = [
        "packed",
        "padded",
        "grouped",
        "value_depth",
        "causal",
        "top_left",
        "window",
        "fixed_alibi",
        "softcap",
    ]
    call = draw_call(seeded_options(seed, among), seed)
    wide = moved(call, lambda x: x.double() if x.is_floating_point() else x)
    out, lse = attention_by_formula(**wide)
    grad = torch.randn_like(out)
    expected = torch.autograd.grad(out, [wide[name] for name in "qkv"], grad)
    actual = attention_backward(grad.float(), out=out.float(), lse=lse.float(), **call)
    torch.testing.assert_close(actual, [x.float() for x in expected], rtol=1e-4, atol=1e-5)
