"""`GroupedLinear`'s three products, against a float64 formula that gives each row its weight."""

import pytest
import torch
from torch.testing import assert_close

import compat.transformer_engine.pytorch as te


def stacked(layer, kind, pick=lambda parameter: parameter):
    return torch.stack([pick(getattr(layer, f"{kind}{e}")) for e in range(layer.num_gemms)])


@pytest.mark.verifies("grouped_matmul", "grouped_weight_gradient")
@pytest.mark.parametrize("sizes", [[3, 0, 11, 1], [0, 0, 7], [6], [0, 5, 0] * 50], ids=len)
@pytest.mark.parametrize(("inner", "outer"), [(13, 7), (1, 1), (16, 24)])
def test_each_row_meets_its_own_experts_weight(backend, sizes, inner, outer):
    layer = te.GroupedLinear(len(sizes), inner, outer)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    x = torch.randn(inner, sum(sizes)).T.requires_grad_()
    grad = torch.randn(outer, sum(sizes)).T
    y = layer(x, sizes)
    y.backward(grad)

    given = x, stacked(layer, "weight"), stacked(layer, "bias")
    wide_x, weight, bias = leaves = [each.detach().double().requires_grad_() for each in given]
    owners = torch.repeat_interleave(torch.tensor(sizes))
    expected = torch.einsum("ri,roi->ro", wide_x, weight[owners]) + bias[owners]
    assert_close(y, expected.float())
    actual = x.grad, *(stacked(layer, kind, lambda p: p.grad) for kind in ("weight", "bias"))
    for found, right in zip(actual, torch.autograd.grad(expected, leaves, grad), strict=True):
        assert_close(found, right.float())
    for gradient in actual[1:]:
        assert not gradient[torch.tensor(sizes) == 0].any()
