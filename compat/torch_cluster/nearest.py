"""Assigns points to their nearest centres."""

import torch
from torch import Tensor

from compat._ops.points.search_graphs import Clouds, nearest_rows

__all__ = ["nearest"]


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """Return the centre that is nearest to each point in its own sample.

    Args:
        x: The points, `[points, coordinates]`.
        y: The centres, `[centres, coordinates]`.
        batch_x: Each point's sample, `[points]`, in rising order.
        batch_y: Each centre's sample, `[centres]`, in rising order.

    Returns:
        Rows of `y`, as int64 `[points]`.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_nearest(x, y, batch_x, batch_y)
    return nearest_rows(Clouds(x, y, batch_x, batch_y, None))
