"""A greedy matching. Each choice depends on the last, so the host makes them."""

import torch
from torch import Tensor

from compat.backends.reference import backend


@backend.kernel("greedy_matching")
def greedy_matching(row: Tensor, col: Tensor, order: Tensor) -> Tensor:
    """Let each node in `order` that is still free take its first neighbour that is still free.

    The edges lead from `row` to `col`, both int64 `[edges]`, and `order` is a permutation of the
    nodes. The result is int64 `[nodes]`: the lower of each node and its partner, if it has one.
    """
    neighbours: list[list[int]] = [[] for _ in range(len(order))]
    for node, other in zip(row.tolist(), col.tolist(), strict=True):
        neighbours[node].append(other)
    clusters = [-1] * len(order)
    for node in order.tolist():
        if clusters[node] < 0:
            free = (other for other in neighbours[node] if other != node and clusters[other] < 0)
            partner = next(free, node)
            clusters[node] = clusters[partner] = min(node, partner)
    return torch.tensor(clusters, dtype=torch.int64, device=row.device)
