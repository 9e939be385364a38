import numpy as np
import pytest
import torch

from compat.mx_driving import unique_voxel


@pytest.mark.parametrize("points", [0, 1, 57])
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_against_numpy(points, dtype):
    keys = torch.randint(-2, 9, (points,)).int() * 1000
    count, distinct, starts, order, firsts = unique_voxel(keys.view(dtype))
    values, first_rows = np.unique(keys, return_index=True)
    values, first_rows = values[values >= 0], first_rows[values >= 0]
    assert (count, distinct.tolist(), firsts.tolist()) == (len(values), [*values], [*first_rows])
    assert order.tolist() == [*np.argsort(keys.numpy(), kind="stable")]
    assert starts.tolist() == [(keys < value).sum() for value in values]
    assert {each.dtype for each in (distinct, starts, order, firsts)} == {torch.int32}
