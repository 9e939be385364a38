"""CARAFE, against a plain loop."""

import itertools

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from compat.mmcv.ops.carafe import CARAFE, CARAFENaive


@pytest.mark.verifies("carafe")
@pytest.mark.parametrize("layer", [CARAFE, CARAFENaive])
def test_carafe_matches_a_loop(layer, backend):
    x, masks = torch.randn(2, 4, 2, 3).double(), torch.randn(2, 18, 4, 6).double()
    padded, expected = functional.pad(x, (1, 1, 1, 1)), x.new_zeros(2, 4, 4, 6)
    for c, i, j in itertools.product(range(4), range(4), range(6)):
        window = padded[:, c, i // 2 : i // 2 + 3, j // 2 : j // 2 + 3].flatten(1)
        expected[:, c, i, j] = (window * masks[:, c // 2 * 9 : c // 2 * 9 + 9, i, j]).sum(1)
    assert_close(layer(3, 2, 2)(x.to(memory_format=torch.channels_last), masks), expected)
