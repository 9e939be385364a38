"""The first version of BEV pooling, under mx_driving's name."""

from torch import Tensor

from compat._ops._checks.tensors import check_floats
from compat._ops.scatter.bev_grids import pool_points

__all__ = ["bev_pool"]


def bev_pool(feat: Tensor, geom_feat: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """Return the sum of the points in each cell of a grid, as `[B, channels, D, H, W]`.

    Args:
        feat: The points' features, `[points, channels]`, in any order. They get a gradient.
        geom_feat: Each point's cell, as integers (h, w, d, b), `[points, 4]`. A cell outside the
            grid raises `ValueError`.
        B: The number of samples.
        D: The grid's depth.
        H: Its height.
        W: Its width.
    """
    check_floats("feat", feat, "points", "channels")
    pooled = pool_points(feat, "geom_feat", geom_feat, [B, D, H, W, feat.shape[1]])
    return pooled.permute(0, 4, 1, 2, 3).contiguous()
