"""The input checks of graphs, which are lists of edges or compressed rows."""

import torch
from torch import Tensor

from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_integer, check_same_device, check_shape


def checked_node_count(num_nodes: int | None, **lists: Tensor) -> int:
    """Check lists of nodes, with one wait, and return `num_nodes`, or else the least that fits."""
    for name, nodes in lists.items():
        check_integer(name, nodes)
        check_shape(name, nodes, "length")
    check_same_device(**lists)
    filled = {name: nodes for name, nodes in lists.items() if len(nodes)}
    ranges = [torch.stack(nodes.aminmax()).long() for nodes in filled.values()]
    limit = MAX_COUNT if num_nodes is None else whole_number("num_nodes", num_nodes, 0)
    needed = 0
    for name, (low, high) in zip(
        filled, torch.stack(ranges).tolist() if ranges else [], strict=True
    ):
        if low < 0 or high >= limit:
            raise ValueError(f"{name} holds {low if low < 0 else high}, outside {limit:,} nodes")
        needed = max(needed, high + 1)
    return needed if num_nodes is None else limit


def check_edge_list(row: Tensor, col: Tensor) -> None:
    """Check that each edge has both its ends."""
    check_shape("row", row, "edges")
    check_shape("col", col, len(row))


def check_rowptr(rowptr: Tensor, edges: int | None = None) -> None:
    """Check where each node's edges start, and the last one's end, with one wait."""
    check_integer("rowptr", rowptr)
    check_shape("rowptr", rowptr, "nodes + 1")
    if not len(rowptr):
        raise ValueError("rowptr must have one more entry than there are nodes, but is empty")
    is_valid = (rowptr[0] >= 0) & (rowptr[1:] >= rowptr[:-1]).all()
    if edges is not None:
        is_valid &= rowptr[-1] <= edges
    if not is_valid:
        end = "" if edges is None else f", and end within the {edges:,} edges"
        raise ValueError(f"rowptr must rise from 0 or more{end}")
