"""A recomputed formula keeps only its inputs, and is otherwise the formula."""

import pytest
import torch
from torch.testing import assert_close

from compat.backends._shared.recompute import recomputed, recomputed_in_16_bits


def formula(x, absent, power, weight):
    assert absent is None
    return ((x @ weight).sin() ** power).T


lean = recomputed(formula)


def leaves(dtype=torch.float64):
    return [torch.randn(3, 3, dtype=dtype, requires_grad=True) for _ in range(2)]


def kept_by(function, x, weight):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        function(x, None, 2, weight)
    return {tensor.data_ptr() for tensor in kept} - {x.data_ptr(), weight.data_ptr()}


def test_only_the_inputs_are_kept():
    assert kept_by(formula, *leaves())
    assert not kept_by(lean, *leaves())
    assert kept_by(recomputed_in_16_bits(formula), *leaves(torch.float32))
    assert not kept_by(recomputed_in_16_bits(formula), *leaves(torch.bfloat16))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, weight: lean(x, None, 2, weight),
        lambda x, weight: lean(x, None, 2, torch.ones_like(weight)) + weight,
        lambda x, weight: lean(x, None, 2, x) + weight,
        lambda x, weight: lean(x, None, 2, x * weight),
        lambda x, weight: lean(x, None, 3, weight).mul_(2),
    ],
    ids=["plain", "constant", "given twice", "one from the other", "changed in place"],
)
def test_derivatives_match_finite_differences(call):
    assert torch.autograd.gradcheck(call, leaves(), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, leaves())


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.jacrev,
        torch.func.jacfwd,
        torch.func.hessian,
        torch.func.vmap,
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    ],
)
def test_transforms_see_the_formula(transform):
    x, weight = leaves()
    actual = transform(lambda x: lean(x.view(-1, 3), None, 2, weight))(x)
    assert_close(actual, transform(lambda x: formula(x.view(-1, 3), None, 2, weight))(x))


def test_autocast_around_backward_does_not_round_the_formula():
    x, weight = leaves(torch.float32)
    (expected,) = torch.autograd.grad(formula(x, None, 2, weight).sum(), x)
    loss = lean(x, None, 2, weight).sum()
    with torch.autocast("cpu"):
        assert_close(torch.autograd.grad(loss, x)[0], expected)


def test_a_constant_may_come_from_inference_mode():
    with torch.inference_mode():
        constant = torch.ones(3)
    x = torch.zeros(3, requires_grad=True)
    recomputed(lambda a, b: (a + b).square())(x, constant).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
