"""The greedy matching, against hand-worked cases and its defining properties."""

from collections import Counter

import pytest
import torch

from compat._ops import all_ops
from compat.torch_cluster import graclus_cluster


def both_ways(row, col):
    return torch.cat([row, col]), torch.cat([col, row])


@pytest.mark.verifies("greedy_matching")
def test_each_node_in_turn_takes_its_first_free_neighbour(backend):
    row, col = torch.tensor([[3, 1, 3, 1, 0, 4, 1, 4], [3, 3, 2, 4, 1, 0, 0, 1]])
    clusters = all_ops()["greedy_matching"].function(row, col, torch.tensor([3, 1, 5, 0, 2, 4]))
    assert clusters.tolist() == [0, 1, 2, 2, 1, 5]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_matching_is_maximal(weighted, backend):
    row, col = both_ways(*torch.randint(60, (2, 90)))
    weight = torch.rand(90).repeat(2) if weighted else None
    clusters = graclus_cluster(row, col, weight, 63).tolist()
    edges, sizes = set(zip(row.tolist(), col.tolist(), strict=True)), Counter(clusters)
    assert len(clusters) == 63
    assert set(sizes.values()) == {1, 2}
    for node, lower in enumerate(clusters):
        assert lower == node or (
            lower < node and clusters[lower] == lower and (node, lower) in edges
        )
    assert all(a == b or sizes[clusters[a]] + sizes[clusters[b]] > 2 for a, b in edges)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64])
def test_heavy_edges_win_and_negative_ones_match_nothing(dtype, backend):
    row, col = both_ways(torch.tensor([0, 1, 2, 3, 4, 6]), torch.tensor([1, 2, 3, 0, 5, 7]))
    weight = torch.tensor([1, 2, 1, 2, -1, 0], dtype=dtype).repeat(2)
    for _ in range(5):
        assert graclus_cluster(row, col, weight).tolist() == [0, 1, 1, 0, 4, 5, 6, 6]


def test_without_weights_any_neighbour_may_be_taken(backend):
    row, col = torch.tensor([[0, 0, 0], [1, 2, 3]])
    seen = {tuple(graclus_cluster(row, col).tolist()) for _ in range(80)}
    assert seen == {(0, 0, 2, 3), (0, 1, 0, 3), (0, 1, 2, 0), (0, 1, 2, 3)}


def test_a_graph_without_edges_has_a_cluster_for_each_node(backend):
    none = torch.zeros(0, dtype=torch.int64)
    assert graclus_cluster(none, none, num_nodes=3).tolist() == [0, 1, 2]
    assert graclus_cluster(none, none).tolist() == []
