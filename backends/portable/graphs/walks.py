"""Biased random walks in our C++ on the host, where a step meets only its own node's edges."""

from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.graphs.compiled import walk
from compat.backends.portable import _host, backend

# A uniform walk is quicker on the device than a copy of the graph.
_BIASED = Limit("a bias", lambda p, q: not p == q == 1)


@backend.kernel(
    "random_walks",
    declines=_host.compiled_declines,
    limits=[_BIASED],
    note="needs the C++ kernels",
)
def random_walks(
    rowptr: Tensor, col: Tensor, start: Tensor, draws: Tensor, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """Copy the graph to the host, and walk there."""
    return _host.on_the_host(walk, rowptr, col, start, draws, p, q)
