"""A greedy matching in our C++ on the host."""

from torch import Tensor

from compat.backends._shared.graphs.compiled import match
from compat.backends.portable import _host, backend


@backend.kernel("greedy_matching", declines=_host.compiled_declines, note="needs the C++ kernels")
def greedy_matching(row: Tensor, col: Tensor, order: Tensor) -> Tensor:
    """Copy the graph to the host, and match its nodes there."""
    return _host.on_the_host(match, row, col, order)
