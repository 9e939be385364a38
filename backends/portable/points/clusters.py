"""Breadth-first clustering in our C++ on the host."""

from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat.backends._shared.points.clusters import compiled_clusters
from compat.backends.portable import _host, backend


@backend.kernel(
    "breadth_first_clusters", declines=_host.compiled_declines, note="needs the C++ kernels"
)
@hidden_from_dynamo
def breadth_first_clusters(
    labels: Tensor, neighbours: Tensor, spans: Tensor, least: int
) -> tuple[Tensor, Tensor]:
    """Copy the lists to the host, and follow them there."""
    return _host.on_the_host(compiled_clusters, labels, neighbours, spans, least)
