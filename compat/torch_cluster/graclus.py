"""The greedy matching by which Graclus coarsens a graph."""

import torch
from torch import Tensor

from compat._ops.graphs.matching import graclus_clusters

__all__ = ["graclus_cluster"]


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Pair each node, in a random order, with the free neighbour along its heaviest edge.

    Args:
        row: The nodes from which the edges lead, `[edges]`.
        col: The nodes to which they lead, `[edges]`.
        weight: The edges' weights, `[edges]`. Without them, a node takes a random neighbour.
        num_nodes: The number of nodes. By default the edges give it.

    Returns:
        Each node's cluster, `[num_nodes]`, which has the number of its lower node.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_graclus_cluster(row, col, weight, num_nodes)
    return graclus_clusters(row, col, weight, num_nodes)
