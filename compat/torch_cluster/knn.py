"""The nearest neighbours of points, as edges."""

import torch
from torch import Tensor

from compat._ops.points.search_graphs import Clouds, as_graph, knn_edges

__all__ = ["knn", "knn_graph"]


# torch_geometric looks for the word `batch_size` in this docstring.
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find each query's `k` nearest points in its own sample.

    Args:
        x: The points, `[points, coordinates]`.
        y: The queries, `[queries, coordinates]`.
        k: How many to find. A sample with fewer points gives fewer edges.
        batch_x: Each point's sample, `[points]`, in rising order.
        batch_y: Each query's sample, `[queries]`, in rising order.
        cosine: Whether to compare angles, and not distances.
        num_workers: Ignored. The threads follow `torch.get_num_threads()`.
        batch_size: The number of samples, against which the batch vectors are checked.

    Returns:
        int64 `[2, edges]`: rows of `y`, and their neighbours in `x`, nearest first.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_knn(
            x, y, k, batch_x, batch_y, cosine, num_workers, batch_size
        )
    return knn_edges(Clouds(x, y, batch_x, batch_y, batch_size), k, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Join each point to its `k` nearest in its own sample.

    Args:
        x: The points, `[points, coordinates]`.
        k: How many neighbours each point gets.
        batch: Each point's sample, `[points]`, in rising order.
        loop: Whether a point is among its own neighbours.
        flow: "source_to_target" puts the neighbours in row 0, and "target_to_source" in row 1.
        cosine: Whether to compare angles, and not distances.
        num_workers: Ignored. The threads follow `torch.get_num_threads()`.
        batch_size: The number of samples, against which the batch vectors are checked.

    Returns:
        The edges, as int64 `[2, edges]`.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_knn_graph(
            x, k, batch, loop, flow, cosine, num_workers, batch_size
        )
    clouds = Clouds(x, x, batch, batch, batch_size, ("batch", "batch"))
    return as_graph(knn_edges(clouds, k, cosine, extra=not loop), loop, flow)
