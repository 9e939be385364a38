"""`library_op` hands arguments to fakes and derivatives by name, and refuses a wrong name."""

from collections.abc import Sequence
from inspect import signature

import pytest
import torch
from torch import Tensor

from compat._base.custom_ops import library_op


def save(ctx, scale, x, power):
    ctx.power = power
    ctx.save_for_backward(x, scale)


def backward(ctx, grad, needs_scale):
    x, scale = ctx.saved_tensors
    return {
        "scale": grad * x**ctx.power if needs_scale else None,
        "x": grad * scale * ctx.power * x ** (ctx.power - 1),
        "shift": grad,
    }


def formula(power: int, x: Tensor, shift: Tensor | None, scale: Tensor) -> Tensor:
    return scale * x**power if shift is None else scale * x**power + shift


def fake(x):
    return torch.empty_like(x)


scaled_power = library_op("test_scaled_power", fake=fake, save=save, backward=backward)(formula)


@library_op(
    "test_after_a_list",
    fake=fake,
    save=lambda ctx, result, tables, x: None,
    backward=lambda ctx, grad, needs_x: {"x": grad if needs_x else None},
)
def after_a_list(tables: Sequence[Tensor], x: Tensor) -> Tensor:
    return x + sum(tables)


@library_op("test_misnamed_gradient", fake=fake, backward=lambda ctx, grad: {"y": grad})
def misnamed_gradient(x: Tensor) -> Tensor:
    return x.clone()


def gradients(function, x, scale):
    leaves = x.clone().requires_grad_(), scale.clone().requires_grad_()
    return torch.autograd.grad(function(3, leaves[0], None, leaves[1]).sum(), leaves)


def by_torch_func(function, x, scale):
    return torch.func.grad(lambda x, scale: function(3, x, None, scale).sum(), (0, 1))(x, scale)


def compiled(function, x, scale):
    def traced(power, x, shift, scale):
        return function(power, x, shift, scale)

    return gradients(torch.compile(traced, backend="aot_eager", fullgraph=True), x, scale)


@pytest.mark.parametrize("differentiate", [gradients, by_torch_func, compiled])
def test_gradients_reach_the_arguments_that_they_name(differentiate):
    x, scale = torch.rand(2, 4)
    expected = gradients(formula, x, scale)
    torch.testing.assert_close(differentiate(scaled_power, x, scale), expected)


def test_second_derivatives_pass_through_a_backward():
    x, shift, scale = (torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(3))
    assert torch.autograd.gradgradcheck(scaled_power, (3, x, shift, scale))


@pytest.mark.parametrize("op", [after_a_list, torch.ops.npu_compat.test_after_a_list])
def test_a_list_of_tensors_does_not_shift_the_later_names(op):
    x = torch.rand(3, requires_grad=True)
    op([torch.ones(3), torch.ones(3)], x).sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_an_op_keeps_its_functions_signature():
    assert signature(scaled_power) == signature(formula)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"fake": lambda y: y}, r"asks for \['y'\]"),
        ({"fake": lambda x, *others: x}, r"asks for \['others'\]"),
        ({"save": lambda ctx, inputs: None}, r"asks for \['inputs'\]"),
        ({"save": lambda ctx, needs_y: None}, r"asks for \['needs_y'\]"),
        ({"save": lambda ctx: None}, "a save takes ctx and what it keeps"),
        ({"backward": lambda ctx, grad, needs_y: {}}, "a backward takes ctx, 1 gradient"),
        ({"backward": lambda ctx, needs_x: {}}, "a backward takes ctx, 1 gradient"),
        ({"backward": lambda ctx: {}}, "a backward takes ctx, 1 gradient"),
    ],
)
def test_a_wrong_name_fails_before_the_op_is_defined(wrong, message):
    with pytest.raises(TypeError, match=message):
        library_op("test_never_defined", **{"fake": fake, **wrong})(formula)
    assert not hasattr(torch.ops.npu_compat, "test_never_defined")


def test_a_gradient_under_a_wrong_name_raises():
    with pytest.raises(TypeError, match="a gradient for 'y'"):
        misnamed_gradient(torch.ones(1, requires_grad=True)).backward()
