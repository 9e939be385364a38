"""What callers read of a layer's FP8 state, and the grouped form of `_extra_state`."""

import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8CurrentScaling,
    Format,
    MXFP8BlockScaling,
)


def step(layer, recipe, size):
    with te.autocast(recipe=recipe):
        y = layer(torch.tensor([size, -1.0]))
    y.backward(torch.full_like(y, 7))


def test_the_flags_follow_the_latest_forward_pass():
    layer, x, seen = te.Linear(2, 2), torch.ones(2), []
    assert layer.fp8_meta == {"fp8_checkpoint": False, "fp8_group": None}
    for enabled, calibrating in ((True, False), (False, True), (False, False)):
        with te.autocast(enabled, calibrating):
            layer(x)
            assert te.fp8.FP8GlobalStateManager.quantization_state.autocast_depth == 1
        seen.append((layer.fp8, layer.fp8_calibration, layer.fp8_initialized))
    assert seen == [(True, False, True), (False, True, True), (False, False, False)]
    assert (layer.primary_weights_in_fp8, layer.save_original_input) == (False, False)


def test_fp8_meta_has_the_scales_and_histories_in_the_originals_layout():
    layer = te.Linear(2, 1, init_method=lambda weight: weight.fill_(0.5))
    recipe = DelayedScaling(amax_history_len=4, amax_compute_algo=lambda amaxes: amaxes.amax(0))
    for size in (4.0, 2.0):
        step(layer, recipe, size)
    restored = te.Linear(2, 1)
    restored.load_state_dict(layer.state_dict())
    assert layer.fp8_meta["recipe"] is recipe
    for each in (layer, restored, copy.deepcopy(layer)):
        forward, backward = each.fp8_meta["scaling_fwd"], each.fp8_meta["scaling_bwd"]
        assert (forward.scale.tolist(), backward.scale.tolist()) == ([112, 896, 1], [8192, 1])
        assert forward.amax_history.T.tolist() == [[0, 0, 4, 2], [0, 0, 0.5, 0.5], [0] * 4]
        assert backward.amax_history.T.tolist() == [[0, 0, 7, 7], [0] * 4]


def test_a_layer_pickles_after_a_recipe_that_does_not():
    layer = te.Linear(2, 1)
    step(layer, DelayedScaling(amax_compute_algo=lambda amaxes: amaxes[0]), 4.0)
    assert_close(pickle.loads(pickle.dumps(layer)).state_dict(), layer.state_dict())


@pytest.mark.parametrize("kind", [DelayedScaling, Float8CurrentScaling, MXFP8BlockScaling])
def test_recipes_drop_unknown_keywords_and_pickle_without_their_format(kind):
    recipe = kind(fp8_format=Format.E4M3, params_dtype=torch.bfloat16, device=0)
    assert recipe == kind(fp8_format=Format.E4M3) == pickle.loads(pickle.dumps(recipe))
    assert b"Format" not in pickle.dumps(recipe)


def test_a_misspelt_keyword_is_named_and_megatrons_are_not():
    with pytest.warns(UserWarning, match="DelayedScaling ignores amax_history_length, which"):
        assert DelayedScaling(amax_history_length=4, device=0) == DelayedScaling()


def grouped():
    """A layer with two matmuls that says, as a grouped one does, how many it has."""
    layer = te.LayerNormMLP(2, 3)
    layer.num_gemms = 2
    return layer


def test_a_grouped_layers_state_has_one_column_of_each_kind_for_each_matmul():
    layer, resumed, recipe = grouped(), grouped(), DelayedScaling(amax_history_len=3)
    for size in (4.0, 2.0, 3.0):
        step(layer, recipe, size)
    stored = pickle.load(io.BytesIO(layer.get_extra_state().numpy()))
    assert stored["recipe"] == recipe
    by_matmul = layer.fp8_meta["scaling_fwd"].scale.view(2, 3)
    assert torch.equal(stored["scale_fwd"].view(3, 2).T, by_matmul)
    resumed.load_state_dict(layer.state_dict())
    for each in (layer, resumed):
        step(each, recipe, 1.0)
    for name in ("scaling_fwd", "scaling_bwd"):
        ours, theirs = resumed.fp8_meta[name], layer.fp8_meta[name]
        assert torch.equal(ours.scale, theirs.scale)
        assert torch.equal(ours.amax_history, theirs.amax_history)


def test_a_grouped_layer_without_a_history_still_has_the_keys_that_megatron_reads():
    layer = grouped()
    step(layer, Float8CurrentScaling(), 4.0)
    stored = pickle.load(io.BytesIO(layer.get_extra_state().numpy()))
    assert stored.keys() == {"extra_fp8_variables", "recipe"}
    grouped().load_state_dict(layer.state_dict())
