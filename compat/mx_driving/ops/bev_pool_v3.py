"""The third version of BEV pooling, which needs no sorted points, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops.scatter.bev_grids import Ranks, pool_frustum, pool_points
from compat._shared.function import Function

__all__ = ["BEVPoolV3", "bev_pool_v3"]


def bev_pool_v3(
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[int],
) -> Tensor:
    """Return the sum in each cell of the points' features, each times the weight of its depth.

    The points may come in any order. `depth` and `feat` get gradients. A rank outside its tensor
    raises `ValueError`.

    Args:
        depth: The weights, `[B, cameras, depths, height, width]`, or `None` if there are none.
        feat: The pixels' features, `[B, cameras, height, width, channels]`. Without `depth` they
            are the points' own, `[points, channels]`.
        ranks_depth: Each point's flat place in `depth`, `[points]`.
        ranks_feat: Each point's flat pixel, `[points]`. Without `depth`, neither is read.
        ranks_bev: Each point's flat cell, `[points]`. Without `depth` it is (h, w, d, b),
            `[points, 4]`.
        bev_feat_shape: The grid's (B, D, H, W, channels).

    Returns:
        The sums, `[B, channels, D, H, W]`, in the dtype of `feat`.
    """
    if depth is None:
        pooled = pool_points(feat, "ranks_bev", ranks_bev, bev_feat_shape)
    elif ranks_depth is None or ranks_feat is None:
        raise ValueError("depth needs ranks_depth and ranks_feat")
    else:
        ranks = Ranks(ranks_depth, ranks_feat, ranks_bev)
        pooled = pool_frustum(depth, feat, ranks, bev_feat_shape)
    return pooled.permute(0, 4, 1, 2, 3).contiguous()


class BEVPoolV3(Function):
    """The class form of `bev_pool_v3`, which is called through `apply`."""

    apply = staticmethod(bev_pool_v3)
    """Call `bev_pool_v3` with the same arguments."""
