"""PAConv's mix of features, against a plain loop."""

import itertools

import pytest
import torch

from compat._base import deferred_checks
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


def test_an_index_outside_the_points_is_no_neighbour(backend):
    scores, points, centres = leaves = leaf(1, 2, 3, 4), leaf(1, 6, 4, 5), leaf(1, 6, 4, 5)
    indices, expected = torch.tensor([[[2, 6, 5], [-1, -1, 9]]]), torch.zeros(1, 5, 2, 3).double()
    for k in (0, 2):
        expected[0, :, 0, k] = scores[0, 0, k] @ (points[0, indices[0, 0, k]] - centres[0, 2])
    assert_same_with_gradients(assign_score_withk(*leaves, indices), expected, *leaves)
    with pytest.raises(ValueError, match="knn_idx holds 6"):
        assign_score_withk(*leaves, torch.tensor([[[6, 2, 5], [0, 0, 0]]]))


@pytest.mark.parametrize("deferring", [set(), {"cpu"}])
def test_an_absent_neighbour_does_not_read_the_first_point(backend, deferring, monkeypatch):
    monkeypatch.setattr(deferred_checks, "DEVICE_TYPES", deferring)
    monkeypatch.setattr(deferred_checks, "_boards", {})
    scores, points, centres = leaves = leaf(1, 2, 2, 4), leaf(1, 3, 4, 5), leaf(1, 3, 4, 5)
    points.data[0, 0] = centres.data[0, 0] = torch.inf
    indices, expected = torch.tensor([[[2, -1], [3, 3]]]), torch.zeros(1, 5, 2, 2).double()
    expected[0, :, 0, 0] = scores[0, 0, 0] @ (points[0, 2] - centres[0, 2])
    assert_same_with_gradients(assign_score_withk(*leaves, indices), expected, *leaves)
