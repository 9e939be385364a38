"""Masked convolution, against dense convolution."""

import pytest
import torch
from torch.testing import assert_close

from compat.mmcv.ops.masked_conv import MaskedConv2d


@pytest.mark.verifies("masked_conv")
@pytest.mark.parametrize("share", [0, 0.12, 0.7])
@pytest.mark.parametrize(
    "settings", [{}, {"stride": (2, 1), "dilation": (1, 2), "groups": 2, "bias": False}]
)
def test_masked_convolution_is_the_dense_one_inside_the_mask(settings, share, backend):
    layer = MaskedConv2d(4, 96, (3, 2), padding=(1, 2), **settings)
    x = torch.randn(2, 4, 9, 7, requires_grad=True)
    dense = layer(x)
    mask = share - torch.rand_like(dense[:, 0])
    actual, expected = layer(x, mask), dense * (mask > 0)[:, None]
    assert_close(actual, expected)
    leaves, grad = [x, *layer.parameters()], torch.randn_like(dense)
    assert_close(*(torch.autograd.grad(y, leaves, grad) for y in (actual, expected)))
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x, mask).dtype == torch.bfloat16
