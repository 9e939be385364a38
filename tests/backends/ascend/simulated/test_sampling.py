"""Deformable aggregation and geometric kernel attention, past each of the vendor's limits."""

import math

import pytest
import torch
from torch_npu import simulator

import compat
from compat._ops.attention.aggregation import deformable_aggregation
from compat._ops.attention.geometric_kernel import geometric_kernel_attention


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def tables(*axes):
    return torch.tensor([2, 3]).repeat(*axes, 1), 6 * torch.arange(math.prod(axes)).view(axes)


def aggregation(points=2, cameras=2, levels=2, groups=8, depth=8, dtype=torch.float32):
    views = 2, 3, points, cameras
    features = leaf(2, 6 * cameras * levels, groups * depth, dtype=dtype)
    locations = (torch.rand(*views, 2) * 1.4 - 0.2).requires_grad_()
    return features, *tables(cameras, levels), locations, leaf(*views, levels, groups, dtype=dtype)


def kernel_attention(heads=4, depth=64, levels=1, points=15, dtype=torch.float32):
    each, value = (1, 3, heads, levels, points), leaf(1, 6 * levels, heads, depth, dtype=dtype)
    return value, *tables(levels), torch.randint(-2, 5, (*each, 2)), leaf(*each, dtype=dtype)


def on_the_npu(args):
    return [each.detach().to("npu").requires_grad_(each.requires_grad) for each in args]


@pytest.mark.parametrize(
    "sizes",
    [
        {"groups": 3, "depth": 5},
        {"groups": 9, "depth": 40},
        {"groups": 1, "depth": 288},
        {"cameras": 7, "levels": 5},
        {"points": 2049, "cameras": 1, "levels": 1},
        {"dtype": torch.float16},
    ],
    ids=str,
)
def test_aggregation_is_cut_to_fit(agrees, sizes):
    agrees("deformable_aggregation", *aggregation(**sizes))


@pytest.mark.parametrize(
    "sizes",
    [
        {"heads": 3, "depth": 69},
        {"heads": 15},  # The vendor's manual allows it, but backward's memory does not.
        {"heads": 1, "depth": 8, "levels": 17, "points": 2},
        {"heads": 2, "depth": 8, "levels": 5, "points": 33},
        {"dtype": torch.float16},
    ],
    ids=str,
)
def test_kernel_attention_is_cut_to_fit(agrees, sizes):
    agrees("geometric_kernel_attention", *kernel_attention(**sizes))


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (deformable_aggregation, lambda: aggregation(13, 6, 4, 8, 32)),
        (geometric_kernel_attention, kernel_attention),
    ],
    ids=["Sparse4D", "MapTR"],
)
def test_a_models_layer_is_one_call_each_way_and_has_no_second_derivative(op, args):
    args = on_the_npu(args())
    op(*args)
    with simulator.watch() as seen:
        (grad,) = torch.autograd.grad(op(*args).square().sum(), args[0], create_graph=True)
    assert seen.vendor == seen.vendor_backward == {op.__name__: 1}
    assert (seen.waits, seen.ai_cpu) == (0, {})
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


def test_fractions_pick_the_same_pixel_both_ways():
    value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1).requires_grad_()
    locations = torch.tensor([1.75, 0.75]).view(1, 1, 1, 1, 1, 2)
    args = on_the_npu([value, *tables(1), locations, torch.ones(1, 1, 1, 1, 1)])
    output = compat.mx_driving.geometric_kernel_attention(*args)
    output.sum().backward()
    assert (output.item(), args[0].grad.flatten().tolist()) == (2, [0, 1, 0, 0, 0, 0])
