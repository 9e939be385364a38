import pytest
import torch
from torch.nn.functional import conv1d, pad

from compat.mx_driving import npu_fft_conv1d


@pytest.mark.parametrize(("length", "taps"), [(1, 1), (13, 4), (13, 5), (7, 7), (5, 9)])
def test_against_conv1d(length, taps):
    inputs = [torch.randn(each).double().requires_grad_() for each in [(2, 3, length), (3, taps)]]
    x, weight = inputs
    results = (
        npu_fft_conv1d(x, weight),
        conv1d(pad(x, (taps - 1, 0)), weight.flip(1)[:, None], groups=3),
    )
    ours, theirs = ((y, *torch.autograd.grad(y.sin().sum(), inputs)) for y in results)
    torch.testing.assert_close(ours, theirs)


def test_empty_and_16_bits():
    x, weight = torch.randn(2, 3, 6).bfloat16(), torch.randn(3, 2)
    torch.testing.assert_close(
        npu_fft_conv1d(x, weight), npu_fft_conv1d(x.float(), weight).bfloat16()
    )
    assert npu_fft_conv1d(x[:0], weight).shape == (0, 3, 6)
    assert not npu_fft_conv1d(x, weight[:, :0]).any()
