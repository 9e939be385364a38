"""Our C++ for graphs as ops, for `cpu` and for the host's work in `portable`."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.compiled import native
from compat.backends._shared.dense import dense


@library_op("greedy_matching", fake=lambda order: order.new_empty(order.shape))
def match(row: Tensor, col: Tensor, order: Tensor) -> Tensor:
    """Return the result of `greedy_matching`, for tensors on the host."""
    clusters: Tensor = native().greedy_matching(*dense(row, col, order))
    return clusters


def _new_walks(start: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    walks, steps = draws.shape
    return start.new_empty(walks, steps + 1), start.new_empty(walks, steps)


@library_op("random_walks", fake=_new_walks)
def walk(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Return the results of `random_walks`, for tensors on the host."""
    nodes, edges = native().random_walks(*dense(rowptr, col, start, draws), p, q)
    return nodes, edges
