"""Where and when the linear layers' weights get their gradients."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import Float8CurrentScaling

LAYERS = {
    "split": partial(te.Linear, 6, 4, parameters_split={"a": 1, "b": 3}),
    "norm": partial(te.LayerNormLinear, 6, 4),
    "mlp": partial(te.LayerNormMLP, 6, 5),
}


def weights_of(layer):
    return [parameter for parameter in layer.parameters() if parameter.dim() == 2]


def train(layer, x, in_fp8):
    with te.autocast(in_fp8, recipe=Float8CurrentScaling()):
        y = layer(x)
    y.square().sum().backward()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("in_fp8", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_backward_dw_makes_one_passs_gradients_in_order(name, in_fp8, fused):
    plain, hooked = LAYERS[name](), []
    late = LAYERS[name](delay_wgrad_compute=True, fuse_wgrad_accumulation=fused)
    late.load_state_dict(plain.state_dict())
    late.register_wgrad_accumulation_and_reduce_hooks(lambda: hooked.append(True))
    for weight in weights_of(late):
        weight.main_grad = torch.zeros_like(weight)
    batches = torch.randn(2, 7, 6)
    for x in batches:
        train(late, x, in_fp8)
    assert (late.need_backward_dw(), plain.need_backward_dw()) == (True, False)
    for weight in weights_of(late):
        assert weight.skip_backward_post_hook
        assert weight.grad is None
        assert not weight.main_grad.any()
    copy.deepcopy(late).backward_dw()
    for x in batches:
        train(plain, x, in_fp8)
        late.backward_dw()
        actual = [weight.main_grad if fused else weight.grad for weight in weights_of(late)]
        assert_close(actual, [weight.grad for weight in weights_of(plain)])
    late.backward_dw()
    assert len(hooked) == 2
    for ours, theirs in zip(late.parameters(), plain.parameters(), strict=True):
        if ours.dim() == 1:
            assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("name", LAYERS)
def test_without_a_hook_backward_makes_the_gradients_as_in_the_first_release(name):
    plain, late = LAYERS[name](), LAYERS[name](delay_wgrad_compute=True)
    late.load_state_dict(plain.state_dict())
    for x in torch.randn(2, 7, 6):
        for layer in (plain, late):
            train(layer, x, False)
        for _ in range(2):
            assert_close(*([each.grad for each in layer.parameters()] for layer in (late, plain)))
            late.backward_dw()


def test_a_frozen_weight_takes_no_turn_in_backward_dw():
    plain, late = te.LayerNormMLP(6, 6), te.LayerNormMLP(6, 6, delay_wgrad_compute=True)
    late.load_state_dict(plain.state_dict())
    late.fc2_weight.requires_grad_(False)
    late.wgrad_store.enable_delay_wgrad_compute()
    x = torch.randn(3, 6)
    for layer in (plain, late):
        train(layer, x, False)
    assert late.fc1_weight.grad is None
    late.backward_dw()
    assert late.fc2_weight.grad is None
    assert_close(late.fc1_weight.grad, plain.fc1_weight.grad)


def test_a_shared_weights_other_gradient_survives():
    layer = te.Linear(2, 1, fuse_wgrad_accumulation=True, params_dtype=torch.bfloat16)
    vars(layer.weight).update(grad_added_to_main_grad=False, main_grad=torch.ones(1, 2))
    (layer(torch.tensor([3.0, -2])) + 5 * layer.weight.sum()).backward()
    assert (layer.weight.main_grad.tolist(), layer.weight.grad.tolist()) == ([[4, -1]], [[5, 5]])
    assert layer.weight.grad_added_to_main_grad
