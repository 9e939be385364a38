"""The layer and the convolutions that mmcv offers beside StyleGAN's ops."""

import pytest
import torch
from torch.testing import assert_close

from compat.mmcv.ops.conv2d_gradfix import conv2d, conv_transpose2d
from compat.mmcv.ops.fused_bias_leakyrelu import FusedBiasLeakyReLU

pytestmark = pytest.mark.usefixtures("backend")


def test_the_fused_layer_keeps_a_half_input_half():
    layer = FusedBiasLeakyReLU(2, 0.5, 2)
    layer.load_state_dict({"bias": torch.tensor([1.0, -3.0])})
    assert_close(layer(torch.ones(1, 2).half()), torch.tensor([[4.0, -2.0]]).half())


def test_the_convolutions_are_each_others_transpose():
    x, weight, y = torch.randn(1, 2, 8, 8), torch.randn(4, 1, 3, 3), torch.randn(1, 4, 3, 3)
    settings = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    back = conv_transpose2d(y, weight, output_padding=1, **settings)
    assert_close((conv2d(x, weight, **settings) * y).sum(), (back * x).sum())
