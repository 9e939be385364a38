"""Correlation, against unfolded windows."""

import itertools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops.correlation import Correlation

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.verifies("correlation")
def test_correlation_matches_unfolded_windows():
    first, second = torch.randn(2, 2, 3, 6, 7).double()
    actual = Correlation((2, 3), 1, (2, 1), (1, 2), 2, (1, 2))(first, second)
    assert actual.shape == (2, 3, 3, 3, 7)
    for i, j in itertools.product(range(3), range(3)):
        moved = functional.pad(second, (2, 2, 1, 1))[..., i : i + 6, 2 * j : 2 * j + 7]
        windows = functional.unfold(first * moved, (2, 3), 2, (1, 2), (2, 1))
        assert_close(actual[:, i, j].flatten(1), windows.sum(1))
