"""The neighbours of points within a distance, as edges."""

import torch
from torch import Tensor

from compat._ops.points.search_graphs import Clouds, as_graph, radius_edges

__all__ = ["radius", "radius_graph"]


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the points of each query's own sample that are nearer to it than `r`.

    Args:
        x: The points, `[points, coordinates]`.
        y: The queries, `[queries, coordinates]`.
        r: The distance.
        batch_x: Each point's sample, `[points]`, in rising order.
        batch_y: Each query's sample, `[queries]`, in rising order.
        max_num_neighbors: The most to keep for each, which are those in the lowest rows.
        num_workers: Ignored. The threads follow `torch.get_num_threads()`.
        batch_size: The number of samples, against which the batch vectors are checked.

    Returns:
        int64 `[2, edges]`: rows of `y`, and their neighbours in `x`, both in rising order.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_radius(
            x, y, r, batch_x, batch_y, max_num_neighbors, num_workers, batch_size
        )
    return radius_edges(Clouds(x, y, batch_x, batch_y, batch_size), r, max_num_neighbors)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Join each point to those of its own sample that are nearer than `r`.

    Args:
        x: The points, `[points, coordinates]`.
        r: The distance.
        batch: Each point's sample, `[points]`, in rising order.
        loop: Whether a point is among its own neighbours.
        max_num_neighbors: The most to keep for each, which are those in the lowest rows.
            Without `loop`, a point that is not among its own first neighbours keeps one more.
        flow: "source_to_target" puts the neighbours in row 0, and "target_to_source" in row 1.
        num_workers: Ignored. The threads follow `torch.get_num_threads()`.
        batch_size: The number of samples, against which the batch vectors are checked.

    Returns:
        The edges, as int64 `[2, edges]`.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_radius_graph(
            x, r, batch, loop, max_num_neighbors, flow, num_workers, batch_size
        )
    clouds = Clouds(x, x, batch, batch, batch_size, ("batch", "batch"))
    return as_graph(radius_edges(clouds, r, max_num_neighbors, extra=not loop), loop, flow)
