"""The vendor's deformable aggregation and geometric kernel attention, the stand-ins and ours."""

import inspect
import math

import mx_driving
import pytest
import torch
from torch.testing import assert_close

import compat


@pytest.fixture(params=["real", "stand-in"])
def vendor(request, stand_in):
    return mx_driving if request.param == "real" else stand_in


def aggregation(groups=8):
    tables = torch.tensor([[[2, 3], [1, 2]]] * 2), torch.tensor([[0, 6], [8, 14]])
    samples = torch.rand(2, 3, 4, 2, 2) * 1.4 - 0.2, torch.randn(2, 3, 4, 2, 2, groups)
    return [torch.randn(2, 16, 8 * groups), *tables, *samples]


def kernel_attention(queries=4):
    tables = torch.tensor([[2, 3], [1, 2]]).int(), torch.tensor([0, 6]).int()
    pixels = torch.randint(-1, 4, (1, queries, 2, 2, 3, 2)) + 0.25
    return [torch.randn(1, 8, 2, 8), *tables, pixels, torch.randn(1, queries, 2, 2, 3)]


def outcome(function, args, device="npu"):
    args = [each.detach().to(device).requires_grad_(each.is_floating_point()) for each in args]
    output = function(*args)
    output.backward(torch.linspace(-1, 2, output.numel()).view(output.shape).to(device))
    return [output.cpu(), *[each.grad.cpu() for each in args if each.grad is not None]]


CALLS = {"deformable_aggregation": aggregation, "geometric_kernel_attention": kernel_attention}


@pytest.mark.parametrize("name", CALLS)
def test_our_facade_has_its_arguments_and_gives_its_numbers(vendor, name):
    ours, theirs, args = getattr(compat.mx_driving, name), getattr(vendor, name), CALLS[name]()
    _, *parameters = inspect.signature(theirs.__self__.forward).parameters
    assert list(inspect.signature(ours).parameters) == parameters
    assert_close(outcome(theirs, args), outcome(ours, args, "cpu"), rtol=1e-4, atol=1e-4)


def test_what_would_fault_on_the_chip_raises(vendor):
    with pytest.raises(RuntimeError, match="multiple of 8"):
        outcome(vendor.deformable_aggregation, aggregation(groups=4))
    args = aggregation()
    args[3][0, 0, 0, 0] = math.nan
    with pytest.raises(RuntimeError, match="NaN"):
        outcome(vendor.deformable_aggregation, args)
    with pytest.raises(RuntimeError, match="past the output"):
        outcome(vendor.geometric_kernel_attention, kernel_attention(queries=3))


def test_its_kernel_attention_differentiates_another_pixel_than_it_read(vendor):
    args = kernel_attention()
    args[3] = torch.tensor([0.75, 0]).expand_as(args[3])
    _, grad_value, _ = outcome(vendor.geometric_kernel_attention, args)
    assert grad_value.any((0, 2, 3)).nonzero().flatten().tolist() == [1, 7]
