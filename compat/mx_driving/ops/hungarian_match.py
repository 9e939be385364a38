"""The cheapest matching of rows to columns, under mx_driving's names."""

from torch import Tensor

from compat._ops.graphs.assignment import cheapest_assignment
from compat._shared.function import Function

__all__ = ["HungarianMatch", "hungarian_match"]


def hungarian_match(cost_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows, rising, and their columns in a full matching of the least total cost.

    `cost_matrix` is `[rows, columns]`, where infinity forbids a pair. Both results are int32
    `[min(rows, columns)]`. The work is done on the host.
    """
    return cheapest_assignment(cost_matrix)


class HungarianMatch(Function):
    """The class form of `hungarian_match`, which is called through `apply`."""

    apply = staticmethod(hungarian_match)
