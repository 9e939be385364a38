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


def test_a_stacked_index_outside_its_sample_gives_zeros(backend):
    features = torch.tensor([[1.0], [2], [3]], requires_grad=True)
    indices, counts = torch.tensor([[1, 2, -1], [0, 1, 2**40]]), torch.tensor([[2, 1], [1, 1]])
    grouped = grouping_operation(features, indices, *counts)
    assert grouped.tolist() == [[[2, 0, 0]], [[3, 0, 0]]]
    assert torch.autograd.grad(grouped.sum(), features)[0].tolist() == [[0], [1], [1]]
