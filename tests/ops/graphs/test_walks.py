"""Random walks, against a plain loop and node2vec's probabilities."""

from itertools import accumulate

import pytest
import torch

from compat.torch_cluster import neighbor_sampler, random_walk


def walk_by_a_loop(edges, node, draws, p, q):
    nodes, taken = [node], []
    for step, draw in enumerate(draws):
        own = [n for n, (source, _) in enumerate(edges) if source == nodes[-1]]
        weights = [1] * len(own)
        if step:
            ahead, back = [edges[n][1] for n in own], nodes[-2]
            weights = [1 / p if x == back else 1 if (back, x) in edges else 1 / q for x in ahead]
        sums = zip(own, accumulate(weights), strict=True)
        taken.append(next((n for n, total in sums if total > draw * sum(weights)), -1))
        nodes.append(edges[taken[-1]][1] if own else nodes[-1])
    return nodes, taken


@pytest.mark.verifies("random_walks")
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2), (4, 0.5)])
def test_walks_match_a_loop_over_the_same_draws(p, q, backend):
    row, col, start = torch.randint(11, (50,)), torch.randint(12, (50,)), torch.randint(13, (70,))
    torch.manual_seed(1)
    draws = torch.rand(70, 6).tolist()
    torch.manual_seed(1)
    nodes, taken = random_walk(row, col, start, 6, p, q, return_edge_indices=True)
    edges = sorted(zip(row.tolist(), col.tolist(), strict=True))
    expected = [
        walk_by_a_loop(edges, *each, p, q) for each in zip(start.tolist(), draws, strict=True)
    ]
    assert list(zip(nodes.tolist(), taken.tolist(), strict=True)) == expected


@pytest.mark.parametrize(
    ("p", "q", "shares"),
    [
        (1, 0.25, [1 / 6, 0, 1 / 6, 4 / 6]),
        (4, 1, [1 / 9, 0, 4 / 9, 4 / 9]),
        (1e-99, 1e99, [1, 0, 0, 0]),
    ],
)
def test_a_second_step_has_node2vecs_probabilities(p, q, shares, backend):
    """After 0 and 1 lie the way back, the common neighbour 2, and the far node 3."""
    row, col = torch.tensor([[0, 0, 1, 1, 1, 2, 2, 3], [1, 2, 0, 2, 3, 0, 1, 1]])
    walks = random_walk(row, col, torch.zeros(8000, dtype=torch.int64), 2, p, q)
    ends = walks[walks[:, 1] == 1, 2]
    assert (ends.bincount(minlength=4) / len(ends)).tolist() == pytest.approx(shares, abs=0.03)


def test_walks_without_steps_edges_or_starts(backend):
    none, two = torch.zeros(0, dtype=torch.int64), torch.tensor([1, 0])
    assert random_walk(two, two.flip(0), two, 0).tolist() == [[1], [0]]
    assert random_walk(none, none, two, 2, p=2).tolist() == [[1, 1, 1], [0, 0, 0]]
    assert random_walk(two, two, none, 2, p=2).shape == (0, 3)


@pytest.mark.parametrize(
    ("size", "counts"), [(1, [5, 0, 3, 5]), (0.5, [3, 0, 2, 3]), (4, [4, 0, 3, 4])]
)
def test_sampled_edges_are_their_nodes_own_and_differ(size, counts):
    start, rowptr, seen = torch.tensor([2, 1, 0, 2]), torch.tensor([0, 3, 3, 8]), set()
    for _ in range(20):
        edges = neighbor_sampler(start, rowptr, size)
        for node, own in zip(start, edges.split(counts), strict=True):
            assert len(set(own.tolist()) & set(range(rowptr[node], rowptr[node + 1]))) == len(own)
        seen |= set(edges.tolist())
    assert seen == set(range(8))
