"""The pooling of a frustum's points, a part of them at a time. Nothing waits for the device.

The ranks and cells are int32 vectors with an entry for each point, and the ranks are in range.
"""

from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends._shared.scatter.row_sums import row_dots, scattered_row_sums
from compat.backends.reference import backend


@backend.kernel("frustum_pool")
def frustum_pool(
    depth: AtLeastFloat32,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    count: int,
) -> Tensor:
    """Return `[count, channels]`, the sums of `depth[ranks_depth] * feat[ranks_feat]` by cell."""
    weights = depth.index_select(0, ranks_depth)
    sums = scattered_row_sums(widen(feat), weights, ranks_feat.long(), ranks_bev.long(), count)
    return sums.to(feat.dtype)


@backend.kernel("frustum_unpool")
def frustum_unpool(
    pooled: Tensor,
    depth: AtLeastFloat32,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `depth` and `feat`, where `pooled` is that of the sums."""
    dots = row_dots(widen(feat), ranks_feat, widen(pooled), ranks_bev)
    depth_grad = depth.new_zeros(len(depth)).index_add_(0, ranks_depth, dots)
    return depth_grad, frustum_pool(depth, pooled, ranks_depth, ranks_bev, ranks_feat, len(feat))


@backend.kernel("voxel_pool")
def voxel_pool(features: Tensor, cells: Tensor, count: int) -> Tensor:
    """Return the sums of `[points, channels]` in `count` cells. The cell -1 drops its points."""
    wide = widen(features)
    sums = wide.new_zeros(count + 1, wide.shape[1]).index_add_(0, cells.long() + 1, wide)
    return sums[1:].to(features.dtype, copy=True)
