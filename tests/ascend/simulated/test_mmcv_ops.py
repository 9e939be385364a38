"""mmcv's ops past each of the vendor's limits, and in each of its traps."""

from functools import partial

import mx_driving
import pytest
import torch
from torch_npu import simulator

import compat
from compat._ops import all_ops
from compat.dispatch import Draw

OPS = all_ops()
CALLS = {
    "deform_conv2d": ("deform_conv", "plain"),
    "modulated_deform_conv2d": ("deform_conv", "masked"),
    "dynamic_scatter": ("dynamic_scatter", "sum"),
    "group_points": ("group_points", "groups"),
    "three_interpolate": ("three_interpolate", "some"),
    "roi_align_rotated": ("roi_align_rotated", "strided"),
    "furthest_point_sampling": ("furthest_point_sample", "some"),
}
WITH_GRADIENTS = list(CALLS)[:-1]


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.fixture
def agrees(on_both):
    def check(op, *args):
        assert {call.backend for call in on_both(OPS[op].function, *args)} == {"ascend"}

    return check


def declined(call):
    op, sample = CALLS[call]
    with pytest.warns(compat.FallbackWarning), compat.trace() as trace:
        OPS[op].function(*OPS[op].samples[sample](Draw(torch.float32, "npu")))
    return trace.calls[-1].declined["ascend"]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "deform_groups"),
    [(6, 4, 2, 3), (64, 64, 4, 1), (70, 3, 1, 2)],
)
def test_deform_conv_groups_and_channels(agrees, masked, channels, outputs, groups, deform_groups):
    # Whole offsets put taps on the pixels, and at exactly -1.
    offset = torch.randint(-2, 3, (2, 18 * deform_groups, 3, 4)) / 2
    offset[0, :3, 0, 0] = torch.tensor([torch.nan, torch.inf, -1e30])
    mask, bias = (leaf(2, 9 * deform_groups, 3, 4), leaf(outputs)) if masked else (None, None)
    x, weight = leaf(2, channels, 5, 4), leaf(outputs, channels // groups, 3, 3)
    window = (2, 1), (1, 2), (1, 2)
    tensors = x, offset.requires_grad_(), mask, weight, bias
    agrees("deform_conv", *tensors, *window, groups, deform_groups)


@pytest.mark.parametrize("side", [1, 5])
def test_deform_conv_of_other_sizes(agrees, side):
    tensors = leaf(1, 2, 6, 7), leaf(1, 2 * side**2, 6, 7), None, leaf(3, 2, side, side), None
    agrees("deform_conv", *tensors, 1, side // 2, 1, 1, 1)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("clockwise", [False, True])
def test_rotated_rois_that_are_tiny_inverted_outside_or_not_finite(agrees, aligned, clockwise):
    rois = [
        [1, 4.1, 5.3, 0.2, 0, 0.3],
        [0, 6.2, 3.1, -5, 7, 1],
        [0, -1, 11, 30, 9, 8],
        [1, 1e20, 3, 4, 4, 0],
        [1, 3, 3, torch.inf, 4, 0],
        [0, 3, 3, 4, 4, torch.nan],
    ]
    options = (2, 3), 0.5, 3, aligned, clockwise
    agrees("roi_align_rotated", leaf(2, 3, 5, 6), torch.tensor(rois), *options)


def test_grouping_past_1024_channels(agrees):
    agrees("group_points", leaf(2, 1030, 5), torch.randint(5, (2, 3, 2)))


def test_interpolation_past_10000_targets(agrees):
    agrees(
        "three_interpolate", leaf(1, 2, 900), torch.randint(900, (1, 10050, 3)), leaf(1, 10050, 3)
    )


@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
@pytest.mark.parametrize(("points", "channels", "cells"), [(900, 2, 700), (9, 2050, 2), (4, 2, 0)])
def test_scatter_of_large_cells_wide_rows_and_no_cell(agrees, reduction, points, channels, cells):
    coors = torch.randint(-1, cells, (points, 3)).int()
    agrees(
        "dynamic_scatter", torch.randn(points, channels).round().requires_grad_(), coors, reduction
    )


def test_the_largest_of_values_that_are_not_finite():
    feats = torch.tensor([1, torch.inf, torch.nan, -torch.inf, -torch.inf, -2, torch.inf])[:, None]
    coors = torch.tensor([0, 0, 0, 1, 1, 2, 2])[:, None]
    scatter = partial(OPS["dynamic_scatter"].function, reduce_type="max")
    with compat.use_backend("ascend"):
        largest = scatter(feats.to("npu"), coors.to("npu"))[0]
    torch.testing.assert_close(largest.cpu(), scatter(feats, coors)[0], equal_nan=True)


@pytest.mark.parametrize("scale", [1, 2**20])
def test_sampling_with_ties_far_points_and_points_that_are_not_finite(agrees, scale):
    xyz = torch.randint(3, (4, 30, 3)).float() * scale
    xyz[1, 4::5, 0], xyz[2, :3, 1], xyz[3] = torch.nan, torch.inf, torch.nan
    agrees("furthest_point_sample", xyz, 28)


def test_sampling_of_a_batch_that_is_too_large_for_one_call(agrees):
    agrees("furthest_point_sample", torch.randn(3, 50000, 3), 3)


@pytest.mark.parametrize("call", WITH_GRADIENTS)
def test_a_second_derivative_raises(call):
    op, sample = CALLS[call]
    args = OPS[op].samples[sample](Draw(torch.float32, "npu"))
    result = OPS[op].function(*args)
    result = result[0] if isinstance(result, tuple) else result
    (grad,) = torch.autograd.grad(result.square().sum(), args[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


@pytest.mark.parametrize("call", CALLS)
def test_a_release_without_the_call_is_declined(first_use, monkeypatch, call):
    monkeypatch.delattr(mx_driving, call)
    assert f"has no {call}" in declined(call)


@pytest.mark.parametrize("call", CALLS)
def test_a_950_is_declined(first_use, call):
    with simulator.chip("Ascend950PR_9599"):
        assert "910B and 910C only" in declined(call)


@pytest.mark.parametrize(
    ("call", "direction"),
    [(call, "forward") for call in CALLS] + [(call, "backward") for call in WITH_GRADIENTS],
)
def test_a_wrong_kernel_is_set_aside(first_use, call, direction):
    with simulator.fault(call, direction):
        assert "self-check" in declined(call)
