"""The ops that only move values, against plain loops and hand-worked cases."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from compat.mmcv.ops.active_rotated_filter import active_rotated_filter
from compat.mmcv.ops.psa_mask import PSAMask
from compat.mmcv.ops.tin_shift import TINShift

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.verifies("psa_mask")
def test_psa_mask_matches_a_loop():
    x, expected = torch.randn(2, 12, 3, 4), torch.zeros(2, 3, 4, 3, 4)
    for y, z, i, j in itertools.product(range(3), range(4), range(4), range(3)):
        if 0 <= y + i - 1 < 3 and 0 <= z + j - 1 < 4:
            expected[:, y + i - 1, z + j - 1, y, z] = x[:, 3 * i + j, y, z]
    assert_close(PSAMask("collect", (4, 3))(x), expected.flatten(1, 2))
    assert_close(PSAMask("distribute", (4, 3))(x), expected.permute(0, 3, 4, 1, 2).flatten(1, 2))


@pytest.mark.verifies("tin_shift")
def test_tin_shift_delays_and_its_gradient_shifts_back():
    x = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1).repeat(1, 1, 3, 1).requires_grad_()
    y = TINShift()(x, torch.tensor([[1, -2, -(2**31)]], dtype=torch.int32))
    assert y[0, :, :, 0].T.tolist() == [[0, 1, 2], [3, 0, 0], [0, 0, 0]]
    y.backward(x.detach())
    assert x.grad[0, :, :, 0].T.tolist() == [[2, 3, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.verifies("active_rotated_filter")
def test_active_rotated_filter_turns_filters():
    x, places = torch.randn(2, 3, 1, 3, 3), torch.arange(1, 10).view(1, 3, 3)
    indices = torch.stack([places.rot90(-k, (1, 2)) for k in range(4)], 3)
    expected = torch.stack([x[:, :, 0].rot90(k, (2, 3)) for k in range(4)], 1)
    assert_close(active_rotated_filter(x, indices), expected.flatten(0, 1))
