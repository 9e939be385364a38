"""Grouping and interpolation, against indexing."""

import pytest
import torch

from compat.mmcv.ops.gather_points import gather_points
from compat.mmcv.ops.group_points import grouping_operation
from compat.mmcv.ops.three_interpolate import three_interpolate

from .helpers import assert_same_with_gradients, leaf


@pytest.mark.verifies("group_points", "three_interpolate")
def test_gathers_match_indexing(backend):
    features, weight, indices = leaf(2, 4, 7), leaf(2, 5, 3), torch.randint(7, (2, 5, 3))
    expected = torch.stack([features[n][:, indices[n]] for n in range(2)])
    assert_same_with_gradients(grouping_operation(features, indices.int()), expected, features)
    assert_same_with_gradients(gather_points(features, indices[..., 0]), expected[..., 0], features)
    mixed = torch.einsum("bcnk,bnk->bcn", expected, weight)
    assert_same_with_gradients(
        three_interpolate(features, indices, weight), mixed, features, weight
    )
