"""Activations, plain and gated, against torch's in float64."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from compat.transformer_engine.pytorch import ops

from .helpers import leaf

FUNCTIONS = {
    ("GELU", "GEGLU"): lambda x: F.gelu(x, approximate="tanh"),
    ("QGELU", "QGEGLU"): lambda x: x * torch.sigmoid(1.702 * x),
    ("ReLU", "ReGLU"): F.relu,
    ("SReLU", "SReGLU"): lambda x: F.relu(x) ** 2,
    ("SiLU", "SwiGLU"): F.silu,
    (None, "GLU"): torch.sigmoid,
}
ACTIVATIONS = {plain: f for (plain, _), f in FUNCTIONS.items() if plain} | {
    gated: lambda x, f=f: f(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]
    for (_, gated), f in FUNCTIONS.items()
}


@pytest.mark.verifies("activation")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(backend, compare, dtype, name):
    for x in (
        leaf(dtype, 3, 5, 38, spread=4),
        leaf(dtype, 6, 7).T,
        leaf(dtype, 2),
        leaf(dtype, 0, 4),
    ):
        assert compare(getattr(ops, name)(), ACTIVATIONS[name], x).dtype == dtype


@pytest.mark.parametrize("name", ["GELU", "QGELU", "SiLU", "ReLU"])
def test_huge_inputs_saturate_and_nan_stays(backend, name):
    x = torch.tensor([-1e30, -200, 200, 1e30, torch.nan], requires_grad=True)
    y = getattr(ops, name)()(x)
    assert_close(y, x.relu(), equal_nan=True)
    assert torch.autograd.grad(y.sum(), x)[0][:4].tolist() == [0, 0, 1, 1]


def test_interleaved_swiglu(backend, compare):
    def formula(x):
        return F.silu(x[:, [0, 1, 2, 6, 7, 8]]) * x[:, [3, 4, 5, 9, 10, 11]]

    compare(ops.SwiGLU(glu_interleave_size=3), formula, leaf(torch.float32, 5, 12))
