"""Random samples of nodes' edges."""

import torch
from torch import Tensor

from compat._ops.graphs.walks import sample_edges

__all__ = ["neighbor_sampler"]


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """Choose edges of each node in `start` at random, and none of them twice.

    Args:
        start: The nodes, `[nodes]`.
        rowptr: Where each node's edges start, and the last one's end.
        size: Up to 1, the share of a node's edges, rounded up. Above 1, their number.

    Returns:
        The edges' numbers, node after node, as int64.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_neighbor_sampler(start, rowptr, size)
    return sample_edges(start, rowptr, size)
