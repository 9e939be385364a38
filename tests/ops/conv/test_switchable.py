"""Switchable atrous convolution, against dense convolution."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compat.mmcv.ops.saconv import SAConv2d

from .helpers import leaves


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
