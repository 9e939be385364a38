"""Furthest-point sampling by mmcv, with the points reordered so that ties go as ours do."""

from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.upstream._mmcv import contiguous_float
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension

_BLOCK_BITS = 10  # Furthest-point sampling runs in one block of up to 1,024 threads.
_HAS_COUNT = Limit("a count above 0", lambda count: count != 0)


@mmcv_kernel(
    "furthest_point_sample", values_made=lambda xyz, count: len(xyz) * count, limits=[_HAS_COUNT]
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
    places = torch.arange(points.shape[1], device=points.device)
    bits = torch.arange(_BLOCK_BITS, device=points.device)
    turned = (((places[:, None] >> bits) & 1) << bits.flip(0)).sum(1)
    return turned.sort(stable=True).indices.argsort()


def _furthest(entry: Any, points: Tensor, usable: Tensor, order: Tensor, count: int) -> Tensor:
    gaps = contiguous_float(torch.where(usable, torch.inf, -torch.inf))
    chosen = points.new_zeros(len(points), count, dtype=torch.int32)
    entry(contiguous_float(points), gaps, chosen, b=len(points), n=points.shape[1], m=count)
    return order[chosen.long()].int()
