"""Pairs each node of a graph with at most one of its neighbours."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.tensors import check_same_device, check_shape
from compat._ops.graphs._edges import check_edge_list, checked_node_count
from compat.dispatch import Draw, Form, Op


def _sample(nodes: int, edges: int, draw: Draw) -> tuple[Any, ...]:
    return *draw.integers(nodes, 2, edges), draw.raw_normal(nodes).argsort().to(draw.device)


_matching = Op[Tensor]("greedy_matching", Form("row[edges] col[edges] order[nodes] -> [nodes]"))


@_matching.define(
    {"some": partial(_sample, 23, 51), "empty": partial(_sample, 3, 0)}, dtypes=[torch.float32]
)
def _match_in_order(row: Tensor, col: Tensor, order: Tensor) -> Tensor:
    """Dispatch the arguments that `graclus_clusters` has checked."""
    return _matching.dispatch(row, col, order)


def graclus_clusters(
    row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int | None
) -> Tensor:
    """Match the nodes in a random order, and return each one's cluster, as `[num_nodes]`.

    A free node takes the free neighbour along its heaviest edge, of equals the last, or a random
    one without `weight`. A loop, or an edge whose weight is negative or NaN, matches nothing. A
    cluster has the number of its lower node.
    """
    check_edge_list(row, col)
    nodes = checked_node_count(num_nodes, row=row, col=col)
    is_usable = row != col
    if weight is not None:
        check_shape("weight", weight, len(row))
        check_same_device(row=row, weight=weight)
        is_usable &= weight >= 0
    edges = is_usable.nonzero()[:, 0]
    if weight is None:
        edges = edges[torch.randperm(len(edges), device=row.device)]
    else:
        edges = edges[weight.detach()[edges].argsort(stable=True).flip(0)]
    order = torch.randperm(nodes, device=row.device)
    return _match_in_order(row[edges].long(), col[edges].long(), order).to(row.dtype)
