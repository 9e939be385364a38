"""pointgroup_ops, on scenes whose instances are known."""

import pytest
import torch

from compat.pointgroup_ops import Clustering, ballquery_batch_p, bfs_cluster

on_each = pytest.mark.only_backend("cpu", "reference")


def chain(start, points):
    return (start + 0.02 * torch.arange(points))[:, None] * torch.eye(3)[0]


@on_each
def test_clusters_part_at_gaps_labels_and_samples(backend):
    coords = torch.cat([chain(0, 6), chain(1, 2), chain(0, 3)])
    labels = torch.tensor([5, 5, 5, 2, 2, 2, 2, 2, 5, 5, 5], dtype=torch.int32)
    batch, offsets = torch.tensor([0] * 8 + [2] * 3), torch.tensor([0, 8, 8, 11])
    idx, start_len = ballquery_batch_p(coords, batch.int(), offsets.int(), 0.03, 1)
    assert start_len[:, 1].tolist() == [2, 3, 3, 3, 3, 2, 2, 2, 2, 3, 2]
    members, starts = bfs_cluster(labels, idx, start_len, 3)
    assert members.T.tolist() == [[0, 0, 0, 1, 1, 1, 2, 2, 2], [0, 1, 2, 3, 4, 5, 8, 9, 10]]
    assert starts.tolist() == [0, 3, 6, 9]


@on_each
def test_a_list_ends_at_1000_points_and_so_does_a_cluster_in_one_ball(backend):
    zeros = torch.zeros(1003, dtype=torch.int32)
    idx, start_len = ballquery_batch_p(torch.zeros(1003, 3), zeros, torch.tensor([0, 1003]), 1, 300)
    assert torch.equal(idx.view(1003, 1000), torch.arange(1000).int().expand(1003, -1))
    assert bfs_cluster(zeros, idx, start_len, 1)[1].tolist() == [0, 1000, 1001, 1002, 1003]


@on_each
def test_clustering_keeps_the_large_instances_of_the_classes_that_count(backend):
    vertices = torch.cat([chain(0, 5), chain(1, 3), chain(2, 4), chain(3, 5)])
    classes = torch.tensor([0] * 5 + [1] * 3 + [2] * 4 + [1] * 5)
    scores = torch.eye(3)[classes] * torch.arange(1.0, 18)[:, None]
    clustering = Clustering([10], torch.tensor([10, 20, 30]), min_points=2, propose_points=3)
    found = [
        (number, each["conf"], each["label_id"], each["pred_mask"].nonzero()[0].tolist())
        for number, each in clustering.get_instances(vertices, scores).items()
    ]
    assert found == [(0, 12, 30, [8, 9, 10, 11]), (1, 17, 20, [12, 13, 14, 15, 16])]
    masks, labels = clustering.cluster(vertices[:5], scores[:5])
    assert (masks.shape, masks.dtype, labels.shape) == ((0, 5), torch.int32, (0,))


@pytest.mark.parametrize(
    ("batch", "offsets", "radius", "message"),
    [
        ([0, 0, 1], [0, 2, 4], 1, "batch_offsets must end at 3"),
        ([0, 0, 1], [2, 3], 1, "batch_offsets must start with 0"),
        ([0, 1, 1], [0, 2, 3], 1, "batch_idxs must name the sample"),
        ([0, 0], [0, 3], 1, r"batch_idxs must have shape \[3\]"),
        ([0, 0, 0], [0, 3], -1, "radius must be 0 or more"),
    ],
)
def test_bad_input_is_named(batch, offsets, radius, message):
    with pytest.raises(ValueError, match=message):
        ballquery_batch_p(chain(0, 3), torch.tensor(batch), torch.tensor(offsets), radius, 50)


@pytest.mark.parametrize("shape", [(3,), (2, 2)])
def test_scores_that_are_not_the_points_are_named(shape):
    with pytest.raises(ValueError, match=r"scores must have shape \[3, classes\]"):
        Clustering([], torch.arange(2)).cluster(torch.zeros(3, 3), torch.zeros(shape))
