"""Furthest-point sampling by torch_cluster for stacks, and otherwise by mmcv.

For mmcv the points are reordered, so that ties go as ours do.
"""

from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.points.furthest import by_reversed_bits
from compat.backends._shared.points.search_corrections import furthest_by
from compat.backends._shared.points.stacked import furthest_in_stacks
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR
from compat.backends.upstream import backend
from compat.backends.upstream._giving_way import after_triton
from compat.backends.upstream._libraries import torch_cluster
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.points import _cluster

# torch_cluster takes a share, in float32, and on a GPU caps squared distances at 50,000.
_MOST_BY_A_SHARE, _CLUSTER_REACH = 2**21, 100
_HAS_COUNT = Limit("a count above 0", lambda count: count != 0)


@mmcv_kernel(
    "furthest_point_sample",
    values_made=lambda xyz, count: len(xyz) * count,
    limits=[_HAS_COUNT],
    **after_triton(),
)
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    order = _tie_order(xyz)
    xyz = xyz.index_select(1, order)
    return _furthest(
        mmcv_extension.furthest_point_sampling_forward, xyz, xyz.isfinite().all(2), order, count
    )


@mmcv_kernel(
    "furthest_point_sample_with_dist",
    values_made=lambda table, count: len(table) * count,
    limits=[_HAS_COUNT],
    **after_triton(),
)
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    order = _tie_order(table)
    table = table[:, order[:, None], order]
    usable = table.diagonal(dim1=1, dim2=2).isfinite()
    return _furthest(
        mmcv_extension.furthest_point_sampling_with_dist_forward, table, usable, order, count
    )


def _tie_order(points: Tensor) -> Tensor:
    """Return the point to put at each place, so that the lower of two equally far points wins.

    In mmcv's tree of comparisons, a tie goes to the thread whose number is lower with its bits
    reversed, and within a thread to the earlier place.
    """
    return by_reversed_bits(points.shape[1], points.device).argsort()


def _furthest(entry: Any, points: Tensor, usable: Tensor, order: Tensor, count: int) -> Tensor:
    gaps = contiguous_float(torch.where(usable, torch.inf, -torch.inf))
    chosen = points.new_zeros(len(points), count, dtype=torch.int32)
    entry(contiguous_float(points), gaps, chosen, b=len(points), n=points.shape[1], m=count)
    return order[chosen.long()].int()


@backend.kernel(
    "stacked_furthest_point_sample",
    needs=torch_cluster,
    declines=_cluster.declines,
    dtypes=_cluster.DTYPES,
    limits=[
        NO_EMPTY_TENSOR,
        Limit(
            f"up to {_MOST_BY_A_SHARE:,} choices in a sample",
            lambda pick_counts: int(pick_counts.max()) <= _MOST_BY_A_SHARE,
        ),
    ],
    **after_triton(note="on a GPU, of equally far points any may come first"),
)
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    """Pass it whole batches, since it writes outside its result for a sample with no choice."""
    return furthest_in_stacks(_by_torch_cluster, xyz, point_counts, pick_counts)


def _by_torch_cluster(xyz: Tensor, count: int) -> Tensor:
    batch, size, _ = xyz.shape
    starts = torch.arange(batch + 1, device=xyz.device) * size
    share = torch.tensor((count - 0.5) / size, dtype=torch.float32, device=xyz.device)

    def choose(finite: Tensor) -> Tensor:
        points = _cluster.scaled_to(_CLUSTER_REACH, finite).flatten(0, 1)
        rows: Tensor = _cluster.cluster_ops().fps(points, starts, share, False)
        return (rows.view(batch, count) - starts[:-1, None]).int()

    return furthest_by(choose, xyz)
