"""A greedy matching in C++."""

from torch import Tensor

from compat.backends._shared.graphs.compiled import match
from compat.backends.cpu import backend


@backend.kernel("greedy_matching")
def greedy_matching(row: Tensor, col: Tensor, order: Tensor) -> Tensor:
    return match(row, col, order)
