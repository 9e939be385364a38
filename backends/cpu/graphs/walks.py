"""Random walks in C++."""

from torch import Tensor

from compat.backends._shared.graphs.compiled import walk
from compat.backends.cpu import backend


@backend.kernel("random_walks")
def random_walks(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    return walk(rowptr, col, start, draws, p, q)
