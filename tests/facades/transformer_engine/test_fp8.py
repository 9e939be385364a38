"""FP8's bytes, the three matmuls under each recipe, and delayed scaling's history."""

import copy
import io
import math
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat._ops.fp8 import CurrentScaling, Quantized, dequantize
from compat._ops.fp8.quantize import quantize, quantize_blocks
from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8CurrentScaling,
    Format,
    MXFP8BlockScaling,
)

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
RECIPES = {
    "current": Float8CurrentScaling(),
    "current_e4m3_power_2": Float8CurrentScaling(True, Format.E4M3),
    "delayed": DelayedScaling(),
    "mx_up": MXFP8BlockScaling(),
    "mx_down_hybrid": MXFP8BlockScaling(fp8_format=Format.HYBRID, scale_rounding="down"),
}


def cast(values, fp8):
    return values.float().clamp(-torch.finfo(fp8).max, torch.finfo(fp8).max).to(fp8)


def rounded(matrix, recipe, fp8=E4M3):
    """`matrix` as a product along its rows sees it, in float64, by torch's own cast."""
    matrix, limit = matrix.detach().float(), torch.tensor(torch.finfo(fp8).max)
    scale = torch.tensor(1.0)
    if recipe.float8_current_scaling():
        scale = limit / matrix.abs().max()
        scale = scale.log2().floor().exp2() if recipe.use_power_2_scales else scale
    if recipe.mxfp8():
        blocks = [b.double().abs().amax(1, True).expand_as(b) for b in matrix.split(32, 1)]
        up, amax = recipe.scale_rounding == "up", torch.cat(blocks, 1)
        exponent = (
            (amax / limit).log2().ceil() if up else amax.log2().floor() - limit.log2().floor()
        )
        scale = (-exponent).exp2().float()
    return cast(matrix * scale, fp8).double() / scale.double()


@pytest.mark.parametrize("fp8", [E4M3, E5M2])
def test_every_float16_and_its_neighbours_round_as_torch_does(backend, fp8):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    values = halves[~halves.isnan()] * torch.tensor([[1 - 2**-23], [1], [1 + 2**-23]])
    data, _ = quantize(values, torch.tensor(1.0), fp8)
    assert torch.equal(data, cast(values, fp8).view(torch.uint8))
    assert torch.equal(dequantize(Quantized(data, torch.tensor(1.0), fp8)), data.view(fp8).float())


@pytest.mark.oracle("torchao")
@pytest.mark.parametrize("fp8", [E4M3, E5M2])
@pytest.mark.parametrize("mode", ["RCEIL", "FLOOR"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mxfp8_has_torchaos_bytes(backend, fp8, mode, dtype):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

    x = (torch.randn(70, 96) * torch.logspace(-20, 20, 70)[:, None]).to(dtype)
    x[0, :32], x[1, 0] = 0, torch.finfo(fp8).max
    scales, data = to_mx(x, fp8, 32, ScaleCalculationMode[mode])
    expected = data.view(torch.uint8), scales.view(torch.uint8)
    for laid_out in (x, x.T.contiguous().T):
        assert_close(quantize_blocks(laid_out, fp8, mode == "RCEIL"), expected)


def test_worked_cases(backend):
    data, scale, _ = CurrentScaling(E4M3).quantize(torch.tensor([[3, -1, 0.1]]))
    assert (data.view(E4M3).tolist(), scale.item()) == ([[448, -144, 15]], pytest.approx(448 / 3))
    for round_up, exponent, value in ((True, 1, 512), (False, 0, 448)):
        data, exponents = quantize_blocks(torch.tensor([[500.0]]), E4M3, round_up)
        assert (exponents - 127, dequantize(Quantized(data, exponents, E4M3))) == (exponent, value)
    for amax, scale in ((0, 1), (math.inf, 1), (math.nan, 1), (1e-38, torch.finfo().max)):
        assert CurrentScaling(E4M3).quantize(torch.tensor([[amax]]).float()).scale == scale


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(("rows", "inner", "outer"), [(50, 712, 37), (64, 32, 96)])
def test_all_three_matmuls_multiply_the_quantised_values(backend, name, rows, inner, outer):
    recipe, layer = RECIPES[name], te.Linear(inner, outer)
    torch.nn.init.normal_(layer.bias)
    x, dy = torch.randn(inner, rows).T.requires_grad_(), torch.randn(rows, outer)
    with te.autocast(recipe=recipe):
        y = layer(x.unflatten(0, (2, -1))).flatten(0, 1)
    y.backward(dy)
    w, fp8 = layer.weight, E5M2 if recipe.fp8_format == Format.HYBRID else E4M3
    for actual, expected, unquantised in (
        (y - layer.bias, rounded(x, recipe) @ rounded(w, recipe).T, x @ w.T),
        (x.grad, rounded(dy, recipe, fp8) @ rounded(w.T, recipe).T, dy @ w),
        (w.grad, rounded(dy.T, recipe, fp8) @ rounded(x.T, recipe).T, dy.T @ x),
    ):
        assert_close(actual.double(), expected, rtol=1e-5, atol=1e-5)
        assert 0.02 < (actual - unquantised).norm() / unquantised.norm() < 0.09
    assert_close(layer.bias.grad, dy.sum(0))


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


def test_scales_far_apart_do_not_overflow(backend):
    layer = te.Linear(1, 1, init_method=lambda weight: weight.fill_(1e-3))
    with te.autocast(recipe=RECIPES["current"]):
        assert layer(torch.tensor([1e36])).item() == pytest.approx(1e33)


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
