"""The three products under each recipe, against float64 products of the rounded values."""

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te
from compat.transformer_engine.common.recipe import Format

from .helpers import E4M3, E5M2, RECIPES, cast, tile_scales


def rounded(matrix, recipe, fp8=E4M3, role="x"):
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
    if recipe.float8_block_scaling():
        height = 128 if getattr(recipe, f"{role}_block_scaling_dim") == 2 else 1
        scale = tile_scales(matrix, fp8, height, not recipe.use_f32_scales)
    return cast(matrix * scale, fp8).double() / scale.double()


@pytest.mark.verifies("fp8_matmul")
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(("rows", "inner", "outer"), [(50, 712, 37), (130, 32, 160)])
def test_all_three_matmuls_multiply_the_quantised_values(backend, name, rows, inner, outer):
    recipe, layer = RECIPES[name], te.Linear(inner, outer)
    torch.nn.init.normal_(layer.bias)
    x, dy = torch.randn(inner, rows).T.requires_grad_(), torch.randn(rows, outer)
    with te.autocast(recipe=recipe):
        y = layer(x.unflatten(0, (2, -1))).flatten(0, 1)
    y.backward(dy)
    w, fp8 = layer.weight, E5M2 if recipe.fp8_format == Format.HYBRID else E4M3
    for actual, expected, unquantised in (
        (y - layer.bias, rounded(x, recipe) @ rounded(w, recipe, role="w").T, x @ w.T),
        (x.grad, rounded(dy, recipe, fp8, "grad") @ rounded(w.T, recipe, role="w").T, dy @ w),
        (w.grad, rounded(dy.T, recipe, fp8, "grad") @ rounded(x.T, recipe).T, dy.T @ x),
    ):
        assert_close(actual.double(), expected, rtol=1e-5, atol=1e-5)
        assert 0.02 < (actual - unquantised).norm() / unquantised.norm() < 0.09
    assert_close(layer.bias.grad, dy.sum(0))


def test_scales_far_apart_do_not_overflow(backend):
    layer = te.Linear(1, 1, init_method=lambda weight: weight.fill_(1e-3))
    with te.autocast(recipe=RECIPES["current"]):
        assert layer(torch.tensor([1e36])).item() == pytest.approx(1e33)
