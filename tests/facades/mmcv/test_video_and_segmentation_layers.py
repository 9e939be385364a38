"""mmcv's layers for video and segmentation, on bad input."""

import pytest
import torch

from compat.mmcv.ops.active_rotated_filter import active_rotated_filter
from compat.mmcv.ops.correlation import Correlation
from compat.mmcv.ops.psa_mask import PSAMask
from compat.mmcv.ops.sync_bn import SyncBatchNorm
from compat.mmcv.ops.tin_shift import tin_shift

pytestmark = pytest.mark.usefixtures("backend")


X = torch.zeros(1, 2, 3, 3)
BAD = {
    "psa_type": lambda: PSAMask("spread"),
    "input must": lambda: PSAMask("collect", 3)(X),
    "shift": lambda: tin_shift(X, torch.tensor([[0, 0]])),
    "indices": lambda: active_rotated_filter(X[None], X[0, ..., None].int()),
    "input2": lambda: Correlation()(X, X[:, :1]),
    "input1": lambda: Correlation(4)(X, X),
    "stats_mode": lambda: SyncBatchNorm(2, stats_mode="X"),
    "input": lambda: SyncBatchNorm(3)(X),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    with pytest.raises(ValueError, match=name):
        BAD[name]()
