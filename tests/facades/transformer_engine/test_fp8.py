"""FP8's autocast, checkpointing, and delayed scaling's history."""

import copy
import io
import math
import pickle
import tracemalloc
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8BlockScaling,
    MXFP8BlockScaling,
    QParams,
)

from ...ops.fp8.helpers import RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_empty_nan_and_autocast(backend, name):
    layer = te.ops.Linear(5, 3)
    with te.autocast(recipe=RECIPES[name]), torch.autocast("cpu"):
        empty = layer(torch.ones(0, 5, requires_grad=True))
        spoilt = layer(torch.tensor([[math.nan] * 5, [1] * 5]))
    empty.sum().backward()
    assert (empty.shape, empty.dtype, layer.weight.grad.any()) == ((0, 3), torch.bfloat16, False)
    assert spoilt.isnan().tolist() == [[True] * 3, [False] * 3]


def test_autocast_nests_and_restores():
    manager, outer = te.fp8.FP8GlobalStateManager, MXFP8BlockScaling()
    with te.fp8_autocast(fp8_recipe=outer):
        with pytest.raises(KeyError), te.autocast(enabled=False):
            raise KeyError(manager.is_fp8_enabled() and pytest.fail("still enabled"))
        assert (manager.is_fp8_enabled(), manager.get_fp8_recipe()) == (True, outer)
    assert (manager.is_fp8_enabled(), manager.get_fp8_recipe()) == (False, DelayedScaling())


@pytest.mark.parametrize("name", ["delayed", "mx_up"])
def test_checkpointing_changes_no_gradient_or_history(backend, name):
    plain, x = te.LayerNormMLP(8, 16), torch.randn(5, 8, requires_grad=True)
    saved, results = copy.deepcopy(plain), []
    for layer, call in ((plain, lambda f, x: f(x)), (saved, te.checkpoint)):
        for _ in range(2):
            with te.autocast(recipe=RECIPES[name]):
                y = call(layer, x)
            grads = torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])
        results.append((grads, layer.state_dict()))
    assert_close(*results, rtol=0, atol=0)


def test_a_checkpointed_function_hears_twice_that_fp8_is_on():
    heard = []

    def function(x):
        heard.append(te.fp8.FP8GlobalStateManager.is_fp8_enabled())
        return x.exp()

    with te.autocast():
        y = te.checkpoint(function, torch.ones((), requires_grad=True))
    y.backward()
    assert (heard, te.fp8.FP8GlobalStateManager.is_fp8_enabled()) == ([True, True], False)


class TestDelayedScaling:
    @staticmethod
    def identity():
        return te.Linear(1, 1, bias=False, init_method=torch.nn.init.ones_)

    @staticmethod
    def ceiling(layer, recipe):
        """The value at which the input clips, which is 448 over its scale."""
        with torch.no_grad(), te.autocast(recipe=recipe):
            return copy.deepcopy(layer)(torch.tensor([1e30])).item()

    @pytest.mark.parametrize(
        ("options", "ceilings"),
        [
            ({"amax_history_len": 2}, [8, 8, 2, 2, 2, 2]),
            ({"amax_history_len": 3, "margin": 1}, [16, 16, 16, 4, 4, 4]),
            ({"amax_compute_algo": "most_recent"}, [8, 1, 2, 2, 2, 2]),
            ({"amax_compute_algo": lambda history: history[0] * 4}, [32, 4, 8, 8, 8, 8]),
            (
                {"scaling_factor_compute_algo": lambda a, s, top, recipe: s * 2},
                [224, 112, 56, 28, 14, 7],
            ),
        ],
    )
    def test_scales_follow_the_history(self, backend, options, ceilings):
        recipe, layer, seen = DelayedScaling(**options), self.identity(), []
        for amax in (-8, 1, 2, 0, 0, math.inf):
            with te.autocast(recipe=recipe):
                layer(torch.tensor([float(amax)]))
            seen.append(self.ceiling(layer, recipe))
        assert seen == ceilings

    def test_scales_change_on_leaving_the_outermost_block_and_after_backward(self, backend):
        layer, x = self.identity(), torch.tensor([1000.0], requires_grad=True)
        with te.autocast():
            with te.autocast():
                first = layer(x)
            second = layer(x)
        assert (first, second, self.ceiling(layer, None)) == (448, 448, pytest.approx(1000))
        (1e6 * (first + second)).backward()
        assert x.grad == 2 * 57344
        with te.autocast():
            third = layer(x)
        assert torch.autograd.grad(1e6 * third, x)[0].item() == pytest.approx(1e6)

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_evaluation_keeps_the_scale_and_training_goes_on(self, backend, mode):
        layer = self.identity()
        with mode(), te.autocast():
            layer(torch.tensor([4.0]))
        with te.autocast():
            y = layer(torch.tensor([1.0]))
        y.backward()
        assert (layer.weight.grad, self.ceiling(layer, None)) == (1, 4)

    def test_a_nan_or_a_dry_run_leaves_the_history_usable(self, backend):
        layer = self.identity()
        for x in (torch.tensor([math.nan]), torch.ones(1, device="meta"), torch.tensor([4.0])):
            with te.autocast():
                torch.func.functional_call(layer, {"weight": layer.weight.to(x.device)}, x)
        assert self.ceiling(layer, None) == 4

    def test_calibration_learns_scales_and_quantises_nothing(self, backend):
        layer = self.identity()
        with torch.no_grad(), te.autocast(enabled=False, calibrating=True):
            assert layer(torch.tensor([1001.0])) == 1001
        assert self.ceiling(layer, None) == pytest.approx(1001)

    def test_a_resumed_run_continues_exactly(self, backend):
        def train(layer, seeds):
            for seed in seeds:
                x = torch.randn(5, 8, generator=torch.Generator().manual_seed(seed))
                with te.autocast(recipe=DelayedScaling(amax_history_len=3)):
                    y = layer(x)
                (y * (9 - seed)).sum().backward()
            return y, layer.fc1_weight.grad, layer.state_dict()

        first, second, file = te.LayerNormMLP(8, 16), te.LayerNormMLP(8, 16), io.BytesIO()
        torch.save(train(first, range(4))[2], file)
        first.zero_grad()
        second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        assert_close(train(second, range(4, 8)), train(first, range(4, 8)), rtol=0, atol=0)

    def test_a_damaged_index_in_the_stored_history_takes_no_memory(self):
        layer = self.identity()
        damaged = b"}" + pickle.LONG_BINPUT + (2**25).to_bytes(4, "little") + pickle.STOP
        tracemalloc.start()
        try:
            with pytest.warns(UserWarning, match="starts afresh"):
                layer.set_extra_state(torch.tensor(list(damaged), dtype=torch.uint8))
            assert tracemalloc.get_traced_memory()[1] < 2**24
        finally:
            tracemalloc.stop()

    def test_stored_formats_and_foreign_pickles(self, tmp_path):
        class Foreign:
            def __reduce__(self):
                return open, (str(tmp_path / "ran"), "w")

        layer, ours = (
            self.identity(),
            {"npu_compat_version": 1, "histories": [[56.0, 0.0, 8.0]] * 3},
        )
        for state, expectation, ceiling in (
            (ours, nullcontext(), 8),
            (ours | {"npu_compat_version": 2}, pytest.raises(ValueError, match="version 2"), 8),
            ({"recipe": Foreign()}, pytest.warns(UserWarning, match="starts afresh"), 448),
            (ours | {"histories": [[]]}, pytest.warns(UserWarning, match="starts afresh"), 448),
        ):
            data = torch.tensor(list(pickle.dumps(state)), dtype=torch.uint8)
            with expectation:
                layer.load_state_dict({"weight": layer.weight, "_extra_state": data})
            assert self.ceiling(layer, None) == ceiling
        assert not (tmp_path / "ran").exists()


def test_block_scaling_reads_each_matrixs_options(backend):
    layer = te.Linear(1, 1, bias=False, init_method=torch.nn.init.ones_)
    floored = Float8BlockScaling()
    floored.fp8_quant_fwd_inp = QParams(power_2_scale=True, amax_epsilon=1e9)
    for recipe, expected in (
        (Float8BlockScaling(), 18),
        (Float8BlockScaling(True), 17.5),
        (floored, 0),
    ):
        with te.autocast(recipe=recipe):
            assert layer(torch.tensor([17.5])).item() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"at most one that is 2, not \[2, 2, 1\]"):
        Float8BlockScaling(x_block_scaling_dim=2)


def test_weights_stored_in_fp8_are_refused_by_megatrons_name():
    with pytest.raises(NotImplementedError, match=r"compat does not .* turn off fp8_param"):
        te.fp8_model_init()
