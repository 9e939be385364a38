"""Random walks on a graph."""

import torch
from torch import Tensor

from compat._ops.graphs.walks import compressed_rows, random_walks

__all__ = ["random_walk"]


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Walk at random from each node of `start`, with node2vec's weights.

    Args:
        row: The nodes from which the edges lead, `[edges]`.
        col: The nodes to which they lead, `[edges]`.
        start: Each walk's first node, `[walks]`.
        walk_length: The number of steps.
        p: A step back to the previous node has the weight `1 / p`.
        q: A step to a node that is no neighbour of the previous one has the weight `1 / q`.
        coalesced: Whether to sort the edges first. Otherwise `row` must be sorted already.
        num_nodes: The number of nodes. By default the edges and `start` give it.
        return_edge_indices: Whether to return the edges too.

    Returns:
        The nodes, `[walks, walk_length + 1]`, and if asked for the edges, `[walks, walk_length]`,
        numbered in their sorted order. A walk stays at a dead end, along edge -1.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_random_walk(
            row, col, start, walk_length, p, q, coalesced, num_nodes, return_edge_indices
        )
    graph = compressed_rows(row, col, start, num_nodes, sort=coalesced)
    nodes, edges = random_walks(*graph, start, walk_length, p, q)
    return (nodes, edges) if return_edge_indices else nodes
