"""The layout in which the C++ reads a cloud of points."""

from torch import Tensor

from compat.backends._shared.points.pairs import widen_both


def cloud_and_queries(points: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points as `[batch, axes, points]`, and the centres or boxes that query them.

    Both are dense, and have one working dtype.
    """
    points, queries = widen_both(points, queries)
    return points.transpose(1, 2).contiguous(), queries.contiguous()
