"""Biased random walks in our C++ on the host, where a step meets only its own node's edges."""

from collections.abc import Iterator

from torch import Tensor

from compat.backends._shared.graphs.compiled import walk
from compat.backends.portable import _host, backend


def _uniform_walks_stay(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> Iterator[str]:
    if p == q == 1:
        yield "a uniform walk is quicker on the device than a copy of the graph"


@backend.kernel(
    "random_walks",
    declines=_host.compiled_declines,
    gives_way=_uniform_walks_stay,
    note="needs the C++ kernels",
)
def random_walks(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Copy the graph to the host, and walk there."""
    return _host.on_the_host(walk, rowptr, col, start, draws, p, q)
