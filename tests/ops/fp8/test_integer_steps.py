import pytest
import torch
from torch.testing import assert_close

from compat import mx_driving


@pytest.mark.parametrize(
    ("bits", "unsigned", "narrow", "low", "high"),
    [(8, False, True, -127, 127), (4, False, False, -8, 7), (3, True, True, -7, 7)],
)
def test_against_torch(bits, unsigned, narrow, low, high):
    x, amax, options = (
        torch.randn(5, 3, 7) * 2,
        torch.tensor([0.5, 1.5, 3]),
        (bits, unsigned, narrow),
    )
    expected = torch.fake_quantize_per_channel_affine(
        x, amax / high, torch.zeros(3).int(), 1, low, high
    )
    assert_close(mx_driving.npu_fake_tensor_quant_with_axis(x, amax, -2, *options), expected)
    assert_close(mx_driving.npu_fake_tensor_quant(x[:, 1], amax[1], *options), expected[:, 1])
    assert mx_driving.npu_fake_tensor_quant_inplace(x.requires_grad_(), amax[2], *options) is x
    assert_close(x[:, 2], expected[:, 2])


def test_halves_a_zero_and_bad_input():
    x = torch.tensor([0.5, 1.5, -2.5])
    assert mx_driving.npu_fake_tensor_quant(x, torch.tensor(127.0)).tolist() == [0, 2, -2]
    assert mx_driving.npu_fake_tensor_quant(x, torch.tensor(0.0)).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="amax must have 3 values"):
        mx_driving.npu_fake_tensor_quant_with_axis(x, x[:2], 0)
