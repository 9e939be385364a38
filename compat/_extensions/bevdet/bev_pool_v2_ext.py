"""The second version of BEV pooling, which multiplies depths by features as it adds them up.

Point i has the weight `ranks_depth[i]` of `depth`, the pixel `ranks_feat[i]` of `feat` and the cell
`ranks_bev[i]` of the grid, all numbered flat. Only points that lie in an interval count.
"""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._ops._checks.tensors import check_floats
from compat._ops.scatter.bev_grids import Ranks, pool_frustum, ranks_in_intervals
from compat._ops.scatter.frustum_pool import frustum_unpool

__all__ = ["bev_pool_v2_backward", "bev_pool_v2_forward"]

_GRID = "b", "d", "h", "w", "channels"


def bev_pool_v2_forward(
    depth: Tensor,
    feat: Tensor,
    out: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
) -> None:
    """Fill `out`, `[b, d, h, w, channels]`, with the sums of intervals that each share a cell."""
    check_floats("out", out, *_GRID)
    given = Ranks(ranks_depth, ranks_feat, ranks_bev)
    ranks = ranks_in_intervals(given, "bev", interval_starts, interval_lengths)
    fill(out=(out, pool_frustum(depth, feat, ranks, out.shape)))


def bev_pool_v2_backward(
    out_grad: Tensor,
    depth_grad: Tensor,
    feat_grad: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
) -> None:
    """Fill the gradients of `depth` and `feat`, from intervals that each share a pixel."""
    check_floats("out_grad", out_grad, *_GRID)
    given = Ranks(ranks_depth, ranks_feat, ranks_bev)
    ranks = ranks_in_intervals(given, "feat", interval_starts, interval_lengths)
    of_depth, of_feat = frustum_unpool(out_grad.flatten(0, 3), depth, feat, ranks)
    fill(depth_grad=(depth_grad, of_depth), feat_grad=(feat_grad, of_feat))
