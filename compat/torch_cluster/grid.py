"""Clusters points by the cells of a regular grid."""

import torch
from torch import Tensor

from compat._ops.voxels.grid_clusters import grid_clusters

__all__ = ["grid_cluster"]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Return the number of each point's cell, in which the first coordinate counts fastest.

    Args:
        pos: The points, `[points, coordinates]`.
        size: The sides of a cell, `[coordinates]`.
        start: The grid's lowest corner, `[coordinates]`. By default the points give it.
        end: Its highest corner, likewise.

    Returns:
        int64 `[points]`.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.cluster_grid_cluster(pos, size, start, end)
    return grid_clusters(pos, size, start, end)
