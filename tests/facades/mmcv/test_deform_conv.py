"""Deformable and switchable convolution, against `grid_sample` and dense convolution."""

import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from compat.backends.reference.conv import deformable as reference
from compat.mmcv.ops.deform_conv import DeformConv2d, DeformConv2dPack, deform_conv2d
from compat.mmcv.ops.modulated_deform_conv import ModulatedDeformConv2dPack, modulated_deform_conv2d
from compat.mmcv.ops.saconv import SAConv2d

PACKS = [DeformConv2dPack, ModulatedDeformConv2dPack]


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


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


@pytest.mark.parametrize(("pack", "share"), [(PACKS[0], 1), (PACKS[1], 0.5)])
@pytest.mark.parametrize("shape", [(3, 4, 6, 5), (1, 4, 1, 2), (0, 4, 3, 3)])
def test_packs_start_as_dense_convolution(pack, share, shape, backend):
    layer = pack(4, 6, 3, stride=2, padding=1, groups=2)
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    assert_close(layer(x), share * torch.conv2d(x, layer.weight, None, 2, 1, 1, 2))


@pytest.mark.parametrize("pack", PACKS)
def test_packs_train_under_autocast(pack, backend):
    layer, x = pack(2, 3, 3, padding=1), torch.randn(1, 2, 4, 300)
    with torch.autocast("cpu"):
        result = layer(x)
    assert_close(result, layer(x).bfloat16())
    result.sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())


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


@pytest.mark.parametrize("pack", PACKS)
def test_old_checkpoints_and_keywords(pack):
    with pytest.warns(DeprecationWarning, match="deform_groups"):
        model = nn.ModuleDict({"conv": pack(2, 2, 1, deformable_groups=2)})
    state = {k.replace("conv.conv_", "conv_"): v + 1 for k, v in model.state_dict().items()}
    # Like mmengine's loader, and unlike torch's, this shows the layer its siblings' keys.
    missing = []
    model.conv._load_from_state_dict(state, "conv.", {}, True, missing, [], [])
    model.load_state_dict(state)
    assert not missing
    assert model.conv.conv_offset.bias.eq(1).all()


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


def test_the_plain_layer_refuses_a_bias():
    with pytest.raises(ValueError, match="bias must be False"):
        DeformConv2d(2, 2, 3, bias=True)


@pytest.mark.parametrize("use_deform", [False, True])
def test_the_switch_blends_two_dilations_of_a_loaded_convolution(use_deform, backend):
    layer = SAConv2d(2, 4, 3, stride=2, padding=1, bias=False, use_deform=use_deform).double()
    x, weight, difference = leaves((2, 2, 7, 6), (4, 2, 3, 3), (4, 2, 3, 3))
    loaded = layer.load_state_dict({"weight": weight, "weight_diff": difference}, strict=False)
    assert not {"weight_gamma", "weight_beta"} & set(loaded.missing_keys)
    near, far = (
        torch.conv2d(x, weight, None, 2, 1),
        torch.conv2d(x, weight + difference, None, 2, 3, 3),
    )
    assert_close(layer(x), near)
    nn.init.constant_(layer.switch.bias, 0.25)
    assert_close(layer(x), 0.25 * near + 0.75 * far)


def test_many_channels_with_whole_offsets_are_a_shifted_convolution(backend):
    x, weight = leaves((2, 150, 4, 4), (2, 150, 2, 2))
    actual = deform_conv2d(x, x.new_ones(2, 16, 3, 3), weight, deform_groups=2)
    expected = torch.conv2d(functional.pad(x, (-1, 1, -1, 1)), weight)
    assert_close(actual, expected)
    assert_close(*[torch.autograd.grad(y.square().sum(), (x, weight)) for y in (actual, expected)])
