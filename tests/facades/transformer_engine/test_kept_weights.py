"""FP8 weights that `is_first_microbatch` keeps from one microbatch to the next."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import compat
import compat.transformer_engine.pytorch as te

from ...ops.fp8.helpers import RECIPES


def run(layer, x, name, first, call=lambda function, x: function(x)):
    """The output and the gradients, and how many matrices were quantised in the forward pass."""
    with compat.trace() as trace, te.autocast(recipe=RECIPES[name]):
        y = call(partial(layer, is_first_microbatch=first), x)
    casts = sum(each.op.endswith(("quantize", "cast")) for each in trace.calls)
    return (y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])), casts


@pytest.mark.parametrize("name", ["current", "mx_up", "tiles"])
def test_later_microbatches_quantise_half_as_much_for_the_same_results(backend, name):
    layer, x = te.LayerNormMLP(8, 16), torch.randn(5, 8, requires_grad=True)
    expected, casts = run(layer, x, name, None)
    for first, count in ((True, casts), (False, casts // 2), (False, casts // 2), (True, casts)):
        assert_close(run(layer, x, name, first), (expected, count), rtol=0, atol=0)


def test_a_write_or_another_recipe_is_noticed_whatever_the_caller_says():
    layer = te.Linear(8, 4, parameters_split=("a", "b"))
    x = torch.randn(5, 8, requires_grad=True)
    run(layer, x, "current", True)
    with torch.no_grad():
        layer.b_weight.neg_()
    for name in ("current", "tiles"):
        assert_close(run(layer, x, name, False), run(copy.deepcopy(layer), x, name, None))


def test_a_fused_optimizers_step_is_noticed_though_torch_counts_no_write():
    layer, x = te.Linear(8, 4), torch.randn(5, 8, requires_grad=True)
    run(layer, x, "current", True)
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], lr=1, fused=True).step()
    assert_close(run(layer, x, "current", False), run(layer, x, "current", None))


def test_nothing_is_kept_without_a_first_microbatch():
    layer, x = te.Linear(8, 4), torch.randn(5, 8, requires_grad=True)
    run(layer, x, "current", False)
    layer.weight.data.neg_()
    assert_close(run(layer, x, "current", False), run(layer, x, "current", None))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_delayed_scaling_keeps_the_scale_of_the_first_microbatch(backend, mode):
    layer = te.Linear(1, 1, bias=False, init_method=lambda weight: weight.fill_(1000))
    x = torch.ones(1, requires_grad=True)
    with te.autocast(), mode():
        layer(x, is_first_microbatch=True)
    y, grad_x, *_ = run(layer, x, "delayed", False)[0]
    assert (y.item(), grad_x.item()) == (448, 896 * 448)  # It is still clipped at a scale of 1.
    assert run(layer, x, "delayed", True)[0][0].item() == pytest.approx(1000)


@pytest.mark.parametrize("name", ["delayed", "tiles"])
def test_recomputation_changes_nothing(name):
    plain, batches = te.LayerNormMLP(8, 16), torch.randn(4, 5, 8, requires_grad=True)
    recomputed = copy.deepcopy(plain)
    for x, first in zip(batches, [True, False] * 2, strict=True):
        expected = run(plain, x, name, first)
        assert_close(run(recomputed, x, name, first, te.checkpoint), expected, rtol=0, atol=0)
    assert_close(recomputed.state_dict(), plain.state_dict())
