"""RMS norm and layer norm, against torch's in float64."""

import pytest
import torch
from torch.func import functional_call
from torch.nn import functional as F
from torch.testing import assert_close

from compat.transformer_engine.pytorch import ops

from .helpers import leaf


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("RMSNorm", marks=pytest.mark.verifies("rms_norm")),
        pytest.param("LayerNorm", marks=pytest.mark.verifies("layer_norm")),
    ],
)
@pytest.mark.parametrize(("leading", "shape"), [((), (37,)), ((3, 2), (5, 7)), ((0,), (4,))])
def test_norms(backend, compare, dtype, name, centred, leading, shape):
    norm = getattr(ops, name)(shape, eps=0.1, dtype=dtype, zero_centered_gamma=centred)
    assert set(norm.weight.flatten().tolist()) == {1 - centred}
    names = dict(norm.named_parameters())

    def ours(x, *weights):
        return functional_call(norm, dict(zip(names, weights, strict=True)), x)

    def formula(x, weight, *bias):
        function = F.layer_norm if bias else F.rms_norm
        return function(x, shape, weight + centred, *bias, eps=0.1)

    x = leaf(dtype, *leading, *shape, spread=300)
    assert compare(ours, formula, x, *[leaf(dtype, *shape) for _ in names]).dtype == dtype


def test_layer_norm_keeps_its_digits_far_from_zero(backend):
    x = torch.tensor([-1.0, 0, 1]).repeat(1000) + 1e4
    assert_close(ops.LayerNorm(3000, eps=0)(x), (x - 1e4) * 1.5**0.5)
