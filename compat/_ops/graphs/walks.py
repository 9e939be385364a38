"""Random walks on a graph, and random samples of its nodes' edges."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import whole_number
from compat._ops._checks.tensors import check_same_device
from compat._ops.graphs._edges import check_edge_list, check_rowptr, checked_node_count
from compat.dispatch import Draw, Form, Op

# Within these, every sum of the steps' weights is a normal float32.
_LEAST_BIAS, _MOST_BIAS = 1e-20, 1e20


def _sample(edges: int, p: float, q: float, draw: Draw) -> tuple[Any, ...]:
    row, col = draw.integers(9, 2, edges)
    row = row.clamp(max=7)  # The last node is a dead end.
    draws = draw.floats((draw.integers(64, 11, 6).cpu() + 0.5) / 64, grad=False)
    return _rowptr_of(row, 9), col, draw.integers(9, 11), draws, p, q


_walks = Op[tuple[Tensor, Tensor]](
    "random_walks",
    Form(
        "rowptr[nodes] col[edges] start[walks] draws[walks steps] -> [walks places] [walks steps]",
        cut="walks",
    ),
)


@_walks.define(
    {
        "biased": partial(_sample, 40, 4.0, 0.5),
        "uniform": partial(_sample, 40, 1.0, 1.0),
        "no_edges": partial(_sample, 0, 0.5, 2.0),
    },
    dtypes=[torch.float32, torch.float64],
)
def _walk_by_draws(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Dispatch the arguments that `random_walks` has checked."""
    return _walks.dispatch(rowptr, col, start, draws, p, q)


def random_walks(
    rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Walk from each node of `start`, as node2vec does.

    Node n's edges lead to `col[rowptr[n] : rowptr[n + 1]]`. An edge back to the previous node has
    the weight `1 / p`, one to a node to which that also leads has 1, and any other has `1 / q`.

    Returns:
        The nodes, `[walks, walk_length + 1]`, and the edges, `[walks, walk_length]`. A walk stays
        at a dead end, along edge -1.
    """
    steps = whole_number("walk_length", walk_length, 0)
    for name, bias in {"p": p, "q": q}.items():
        if not bias > 0:
            raise ValueError(f"{name} must be positive, not {bias}")
    check_rowptr(rowptr, col.numel())
    checked_node_count(len(rowptr) - 1, col=col, start=start)
    check_same_device(rowptr=rowptr, col=col)
    check_values("the walks", len(start), steps + 1)
    draws = torch.rand(len(start), steps, dtype=torch.float32, device=start.device)
    p, q = (min(max(float(bias), _LEAST_BIAS), _MOST_BIAS) for bias in (p, q))
    return _walk_by_draws(rowptr.long(), col.long(), start.long(), draws, p, q)


def compressed_rows(
    row: Tensor, col: Tensor, start: Tensor, num_nodes: int | None, sort: bool
) -> tuple[Tensor, Tensor]:
    """Return the `rowptr` and `col` of a list of edges, which must rise by `row` unless `sort`."""
    check_edge_list(row, col)
    nodes = checked_node_count(num_nodes, row=row, col=col, start=start)
    if sort:
        col = col[(row.long() * nodes + col).argsort()]
    elif (row[1:] < row[:-1]).any():
        raise ValueError("row must be sorted, since coalesced=False leaves the edges as they are")
    return _rowptr_of(row, nodes), col


def _rowptr_of(row: Tensor, nodes: int) -> Tensor:
    return pad(torch.bincount(row, minlength=nodes).cumsum(0), (1, 0))


def sample_edges(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """Return random edges of each node in `start`, node after node, and none of them twice.

    A `size` of at most 1 is the share of a node's edges, rounded up. A larger one is their number.
    """
    if not size > 0:
        raise ValueError(f"size must be positive, not {size}")
    check_rowptr(rowptr)
    checked_node_count(len(rowptr) - 1, start=start)
    check_same_device(start=start, rowptr=rowptr)
    firsts = rowptr[start].long()
    degrees = rowptr[start + 1] - firsts
    host_degrees = degrees.cpu().double()
    wanted = (host_degrees * size).ceil() if size <= 1 else host_degrees.clamp(max=size).floor()
    total = int(host_degrees.sum())
    check_values("the edges of start", total)
    owners = torch.repeat_interleave(degrees, output_size=total)
    ranks = torch.arange(total, device=start.device) - (degrees.cumsum(0) - degrees)[owners]
    shuffled = torch.randperm(total, device=start.device)
    shuffled = shuffled[owners[shuffled].argsort(stable=True)]
    is_taken = ranks < wanted.long().to(start.device)[owners]
    return (firsts[owners] + ranks[shuffled])[is_taken]
