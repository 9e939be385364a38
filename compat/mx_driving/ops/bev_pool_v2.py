"""The second version of BEV pooling, under mx_driving's names."""

from collections.abc import Sequence

from torch import Tensor

from compat._ops._checks.tensors import check_tensor
from compat._ops.scatter.bev_grids import Ranks, pool_frustum, ranks_in_intervals
from compat._shared.function import Function

__all__ = ["BEVPoolV2", "bev_pool_v2"]


class BEVPoolV2(Function):
    """The class form of `bev_pool_v2`, whose result has its channels last."""

    @staticmethod
    def apply(
        depth: Tensor,
        feat: Tensor,
        ranks_depth: Tensor,
        ranks_feat: Tensor,
        ranks_bev: Tensor,
        bev_feat_shape: Sequence[int],
        interval_starts: Tensor,
        interval_lengths: Tensor,
    ) -> Tensor:
        """Return the sums of `bev_pool_v2`, as `[B, D, H, W, channels]`."""
        check_tensor("feat", feat)
        given = Ranks(*map(_whole, (ranks_depth, ranks_feat, ranks_bev)))
        ranks = ranks_in_intervals(given, "bev", _whole(interval_starts), _whole(interval_lengths))
        return pool_frustum(depth, feat.float(), ranks, bev_feat_shape)


def bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[int],
    interval_starts: Tensor,
    interval_lengths: Tensor,
) -> Tensor:
    """Return the sum in each cell of the points' features, each times the weight of its depth.

    `depth` and `feat` get gradients. A rank or an interval outside its tensor raises `ValueError`.

    Args:
        depth: The weights, `[B, cameras, depths, height, width]`.
        feat: The pixels' features, `[B, cameras, height, width, channels]`.
        ranks_depth: Each point's flat place in `depth`, `[points]`.
        ranks_feat: Each point's flat pixel, `[points]`.
        ranks_bev: Each point's flat cell, `[points]`. An interval goes to its first point's.
        bev_feat_shape: The grid's (B, D, H, W, channels).
        interval_starts: Each interval's first point. A point in no interval is dropped.
        interval_lengths: Each interval's number of points.

    Returns:
        The sums, `[B, channels, D, H, W]`, in float32.
    """
    ranks, intervals = (ranks_depth, ranks_feat, ranks_bev), (interval_starts, interval_lengths)
    pooled = BEVPoolV2.apply(depth, feat, *ranks, bev_feat_shape, *intervals)
    return pooled.permute(0, 4, 1, 2, 3).contiguous()


def _whole(table: Tensor) -> Tensor:
    """Return a table in integers. BEVDet computes its ranks in floats."""
    return table.long() if isinstance(table, Tensor) and table.is_floating_point() else table
