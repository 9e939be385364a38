"""PAConv's mix of features, against a plain loop."""

import itertools

import pytest
import torch

from compat.mmcv.ops.assign_score_withk import assign_score_withk

from .helpers import assert_same_with_gradients, leaf


@pytest.mark.verifies("assign_score_withk")
def test_assigned_scores_match_a_loop(backend):
    scores, points, centres = leaves = leaf(2, 3, 2, 4), leaf(2, 6, 4, 5), leaf(2, 6, 4, 5)
    indices, expected = torch.randint(6, (2, 3, 2)), torch.zeros(2, 5, 3, 2).double()
    for b, n, k in itertools.product(range(2), range(3), range(2)):
        offsets = points[b, indices[b, n, k]] - centres[b, indices[b, n, 0]]
        expected[b, :, n, k] = scores[b, n, k] @ offsets
    assert_same_with_gradients(assign_score_withk(*leaves, indices), expected, *leaves)
