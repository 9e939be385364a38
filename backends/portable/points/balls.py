"""Pointcept's ball queries in our C++ on the host, whose tree skips nearly all of the pairs."""

from torch import Tensor

from compat._base.compiling import hidden_from_dynamo
from compat.backends._shared.points.balls import compiled_ball_lists, compiled_shell_query
from compat.backends.portable import _host, backend

_NOTE = "needs the C++ kernels"


@backend.kernel("ball_lists", declines=_host.compiled_declines, note=_NOTE)
@hidden_from_dynamo
def ball_lists(
    xyz: Tensor, point_counts: Tensor, radius: float, most: int
) -> tuple[Tensor, Tensor]:
    """Copy the points to the host, and list their neighbours there."""
    return _host.on_the_host(compiled_ball_lists, xyz, point_counts, radius, most)


@backend.kernel("shell_query", declines=_host.compiled_declines, note=_NOTE)
@hidden_from_dynamo
def shell_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    count: int,
    min_radius: float,
    max_radius: float,
    spread: bool,
) -> Tensor:
    """Copy the points and the centres to the host, and search there."""
    stacks = xyz, centres, point_counts, centre_counts
    return _host.on_the_host(compiled_shell_query, *stacks, count, min_radius, max_radius, spread)
