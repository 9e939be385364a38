"""Searches among points."""

from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends.upstream._mmcv import packed
from compat.backends.upstream._mmcv_kernel import mmcv_kernel
from compat.backends.upstream._mmcv_launch import extension

_BLOCK_BITS = 10  # Furthest-point sampling runs in one block of up to 1,024 threads.
_SOME_POINT = Limit("a count above 0", lambda count: count != 0)


@mmcv_kernel(
    "furthest_point_sample", values_made=lambda xyz, count: len(xyz) * count, limits=[_SOME_POINT]
)
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    seats = _seating(xyz)
    xyz = xyz.index_select(1, seats)
    return _furthest(
        extension.furthest_point_sampling_forward, xyz, xyz.isfinite().all(2), seats, count
    )


@mmcv_kernel(
    "furthest_point_sample_with_dist",
    values_made=lambda table, count: len(table) * count,
    limits=[_SOME_POINT],
)
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    seats = _seating(table)
    table = table[:, seats[:, None], seats]
    usable = table.diagonal(dim1=1, dim2=2).isfinite()
    return _furthest(
        extension.furthest_point_sampling_with_dist_forward, table, usable, seats, count
    )


def _seating(points: Tensor) -> Tensor:
    """The point to put at each place, so that the lower of two equally far points wins.

    In mmcv's tree of comparisons, a tie goes to the thread whose number is lower with its bits
    reversed, and within a thread to the earlier place.
    """
    places = torch.arange(points.shape[1], device=points.device)
    bits = torch.arange(_BLOCK_BITS, device=points.device)
    turned = (((places[:, None] >> bits) & 1) << bits.flip(0)).sum(1)
    return turned.sort(stable=True).indices.argsort()


def _furthest(entry: Any, points: Tensor, usable: Tensor, seats: Tensor, count: int) -> Tensor:
    gaps = packed(torch.where(usable, torch.inf, -torch.inf))
    chosen = points.new_zeros(len(points), count, dtype=torch.int32)
    entry(packed(points), gaps, chosen, b=len(points), n=points.shape[1], m=count)
    return seats[chosen.long()].int()
