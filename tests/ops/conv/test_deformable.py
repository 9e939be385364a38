"""Deformable convolution, against `grid_sample` and dense convolution."""

import itertools
import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.backends.reference.conv import deformable as reference
from compat.mmcv.ops.deform_conv import deform_conv2d
from compat.mmcv.ops.modulated_deform_conv import modulated_deform_conv2d

from .helpers import leaves


@pytest.mark.verifies("deform_conv")
@pytest.mark.parametrize("chunk", [2**24, 2000])
def test_values_and_gradients_match_grid_sample(chunk, backend, monkeypatch):
    monkeypatch.setattr(reference, "_VALUES", chunk)
    inputs = leaves((2, 6, 5, 6), (2, 36, 3, 4), (2, 18, 3, 4), (4, 3, 2, 3), (4,))
    x, offset, mask, weight, bias = inputs
    expected = bias[:, None, None]
    for i, j in itertools.product(range(2), range(3)):
        parts = []
        for group, part in enumerate(x.chunk(3, 1)):
            tap = group * 6 + i * 3 + j
            ys = offset[:, 2 * tap] + torch.arange(3)[:, None] * 2 - 1 + i * 2
            xs = offset[:, 2 * tap + 1] + torch.arange(4) + j
            grid = torch.stack([xs / 5, ys / 4], -1) * 2 - 1
            parts.append(functional.grid_sample(part, grid, align_corners=True) * mask[:, [tap]])
        tap_weight = weight[:, :, i, j, None, None]
        expected = expected + torch.conv2d(torch.cat(parts, 1), tap_weight, groups=2)
    actual = modulated_deform_conv2d(*inputs, (2, 1), (1, 0), (2, 1), groups=2, deform_groups=3)
    assert_close(actual, expected)
    grad = torch.randn_like(actual)
    assert_close(*[torch.autograd.grad(y, inputs, grad) for y in (actual, expected)])


def test_taps_that_are_not_finite_add_nothing(backend):
    x, weight = leaves((1, 1, 1, 4), (1, 1, 1, 1))
    offset = torch.tensor([math.nan, math.inf, -math.inf, 1e30]).repeat(1, 2, 1, 1).requires_grad_()
    result = deform_conv2d(x, offset, weight)
    assert not result.any()
    assert not any(grad.any() for grad in torch.autograd.grad(result.sum(), (x, offset, weight)))


def test_offsets_of_a_finer_level_are_read_from_their_start(backend):
    x, offset, mask, weight = leaves((2, 1, 2, 2), (2, 2, 4, 3), (2, 1, 4, 3), (1, 1, 1, 1))
    first = offset.flatten(1)[:, :8].view(2, 2, 2, 2), mask.flatten(1)[:, :4].view(2, 1, 2, 2)
    assert_close(
        modulated_deform_conv2d(x, offset, mask, weight), modulated_deform_conv2d(x, *first, weight)
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("input", torch.ones(2, 3, 3)),
        ("input", torch.ones(1, 2, 1, 3)),
        ("offset", torch.ones(1, 4, 2, 2)),
        ("mask", torch.ones(1, 4, 1, 2)),
        ("weight", torch.ones(2, 1, 2, 2)),
        ("bias", torch.ones(3)),
        ("stride", 0),
        ("padding", -1),
        ("groups", 3),
        ("deform_groups", 0),
    ],
)
def test_bad_arguments_are_named(name, value):
    shapes = {"input": (1, 2, 3, 3), "offset": (1, 8, 2, 2), "mask": (1, 4, 2, 2)}
    arguments = {key: torch.ones(shape) for key, shape in shapes.items()}
    with pytest.raises(ValueError, match=f"^{name} "):
        modulated_deform_conv2d(**{**arguments, "weight": torch.ones(2, 2, 2, 2), name: value})


def test_many_channels_with_whole_offsets_are_a_shifted_convolution(backend):
    x, weight = leaves((2, 150, 4, 4), (2, 150, 2, 2))
    actual = deform_conv2d(x, x.new_ones(2, 16, 3, 3), weight, deform_groups=2)
    expected = torch.conv2d(functional.pad(x, (-1, 1, -1, 1)), weight)
    assert_close(actual, expected)
    assert_close(*[torch.autograd.grad(y.square().sum(), (x, weight)) for y in (actual, expected)])
