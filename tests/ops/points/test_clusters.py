import numpy as np
import pytest
import torch

from compat._ops.points.clusters import breadth_first_clusters

pytestmark = pytest.mark.only_backend("cpu", "portable", "reference")


def as_lists(lists):
    lengths = torch.tensor([len(each) for each in lists])
    spans = torch.stack([lengths.cumsum(0) - lengths, lengths], 1)
    return torch.tensor([point for each in lists for point in each], dtype=torch.int32), spans


@pytest.mark.verifies("breadth_first_clusters")
@pytest.mark.oracle("scipy")
@pytest.mark.parametrize("least", [0, 3, 200])
def test_mutual_neighbours_give_scipys_components_in_its_order(backend, least):
    from scipy.sparse import csgraph, csr_array

    xyz, labels = torch.randn(157, 2), torch.randint(-1, 2, [157])
    near = torch.cdist(xyz, xyz) < 0.45
    graph = csr_array((near & (labels[:, None] == labels)).numpy())
    seeds = sorted(np.unique(csgraph.connected_components(graph)[1], return_index=True)[1])
    clusters = [csgraph.breadth_first_order(graph, seed)[0].tolist() for seed in seeds]
    clusters = [cluster for cluster in clusters if len(cluster) >= least]

    lists = as_lists([row.nonzero()[:, 0].tolist() for row in near])
    members, starts = breadth_first_clusters(labels, *lists, least)
    assert members.dtype == starts.dtype == torch.int32
    assert members.shape[1] == 2
    assert members.tolist() == [[n, point] for n, each in enumerate(clusters) for point in each]
    assert starts.tolist() == np.cumsum([0, *map(len, clusters)]).tolist()


def test_a_point_stays_with_the_first_cluster_to_reach_it_even_if_that_is_dropped(backend):
    lists = as_lists([[4], [5, 4, 2], [3], [], [], [1]])
    members, starts = breadth_first_clusters(torch.zeros(6, dtype=torch.int32), *lists, 3)
    assert (members.tolist(), starts.tolist()) == ([[0, 1], [0, 5], [0, 2], [0, 3]], [0, 4])


@pytest.mark.parametrize(
    ("neighbours", "spans", "message"),
    [
        ([2], [[0, 1], [0, 0]], "ball_query_idxs holds 2, outside 2 points"),
        ([-1], [[0, 1], [0, 0]], "ball_query_idxs holds -1"),
        ([0], [[0, 1], [1, 1]], "start_len must keep within .* of ball_query_idxs"),
        ([0], [[-1, 1], [0, 0]], "start_len must keep within"),
        ([0], [[2**62, 2**62], [0, 0]], "start_len must keep within"),
        ([0], [[0, 1]], r"start_len must have shape \[2, 2\]"),
    ],
)
def test_lists_that_stray_are_refused(backend, neighbours, spans, message):
    with pytest.raises(ValueError, match=message):
        breadth_first_clusters(*map(torch.tensor, ([0, 0], neighbours, spans)), 1)
