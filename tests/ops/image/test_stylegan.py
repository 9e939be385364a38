"""StyleGAN's filters and activations, against plain loops and formulas."""

import itertools
import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops.bias_act import bias_act
from compat.mmcv.ops.filtered_lrelu import filtered_lrelu
from compat.mmcv.ops.upfirdn2d import downsample2d, filter2d, upfirdn2d, upsample2d

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.verifies("upfirdn2d")
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_upfirdn2d_stamps_the_filter_at_each_pixel(shape, flip):
    x, taps = torch.randn(1, 2, 3, 4).double(), torch.randn(shape).double()
    stamp = taps.outer(taps) if taps.dim() == 1 else taps
    rows, full = len(stamp), x.new_zeros(1, 2, 9 + len(stamp) - 1, 10)
    for i, j in itertools.product(range(3), range(4)):
        pixel = x[:, :, i, j, None, None]
        full[..., 3 * i : 3 * i + rows, 2 * j : 2 * j + 3] += pixel * stamp
    given = taps.flip(list(range(taps.dim()))) if flip else taps
    actual = upfirdn2d(x, given, (2, 3), (1, 2), (-1, 2, rows - 1, 0), flip, 3)
    assert_close(actual, 3 * full[..., :9:2, 3:])


def test_box_filters_are_nearest_upsampling_and_average_pooling():
    x, box = torch.randn(2, 3, 4, 6), torch.full((2,), 0.5)
    assert_close(upsample2d(x, box), functional.interpolate(x, scale_factor=2))
    assert_close(downsample2d(x, box), functional.avg_pool2d(x, 2))
    assert_close(filter2d(x, torch.ones(3, 3) / 9), functional.avg_pool2d(x, 3, 1, 1))
    assert upsample2d(x[:, :0], box).shape == (2, 0, 8, 12)


FORMULAS = {
    "linear": lambda v: v,
    "relu": lambda v: 2**0.5 * max(v, 0),
    "lrelu": lambda v: 2**0.5 * max(v, 0.2 * v),
    "tanh": math.tanh,
    "sigmoid": lambda v: 1 / (1 + math.exp(-v)),
    "elu": lambda v: v if v > 0 else math.expm1(v),
    "selu": lambda v: 1.050701 * (v if v > 0 else 1.673263 * math.expm1(v)),
    "softplus": lambda v: math.log1p(math.exp(v)),
    "swish": lambda v: 2**0.5 * v / (1 + math.exp(-v)),
}


@pytest.mark.verifies("bias_act")
@pytest.mark.parametrize("act", FORMULAS)
def test_bias_act_matches_its_formula(act):
    x, bias = torch.randn(2, 3, 4), torch.randn(3)
    expected = (x + bias[:, None]).apply_(FORMULAS[act]).clamp(-1.5, 1.5)
    assert_close(bias_act(x, bias, act=act, clamp=1.5), expected)


@pytest.mark.verifies("filtered_lrelu")
def test_filtered_lrelu_between_box_filters_is_a_leaky_relu_with_second_derivatives():
    x, bias, box = torch.randn(1, 2, 2, 2).double(), torch.randn(2).double(), torch.full((2,), 0.5)

    def run(x):
        return filtered_lrelu(x, box, box, bias, 2, 2, [1, 0, 1, 0], 2, 0.1, 3)

    assert_close(run(x), (2 * functional.leaky_relu(x + bias[:, None, None], 0.1)).clamp(-3, 3))
    assert torch.autograd.gradgradcheck(run, x.requires_grad_())


X = torch.zeros(1, 2, 3, 3)
BAD = {
    "filter must": lambda: upfirdn2d(X, X),
    "filtering needs": lambda: upfirdn2d(X, torch.ones(4)),
    "padding": lambda: filter2d(X, None, [1, 2, 3]),
    "up": lambda: upsample2d(X, None, 0),
    "act": lambda: bias_act(X, act="gelu"),
    "bias": lambda: bias_act(X, torch.ones(3)),
    "dim": lambda: bias_act(X, torch.ones(3), 4),
    "clamp": lambda: filtered_lrelu(X, clamp=-1),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    with pytest.raises(ValueError, match=name):
        BAD[name]()
