"""Furthest-point sampling with no wait: one launch makes all the choices."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends import Limit
from compat.backends._shared.layout import padded_to
from compat.backends._shared.points.furthest import new_choices
from compat.backends._shared.points.pairs import take_rows
from compat.backends._shared.points.stacked import UP_TO_THREE_AXES, furthest_in_stacks
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch
from compat.backends.triton._limits import UNFUSED, cannot_run, few_enough_points

_TILE, _HELD, _PER_WARP = 4096, 2, 128
_SMALLEST_TILE = 256
# From these numbers of points and choices on, it pays to sort the points into buckets.
_MANY_POINTS, _MANY_CHOICES = 40_000, 128
_CUTS, _PARTS = 4, 4
_BUCKET_TILE, _BUCKET_WARPS = 512, 4
# The gaps of a table's points all stay in registers.
_MOST_IN_A_TABLE = 2**15


@backend.kernel("furthest_point_sample", declines=cannot_run, limits=[few_enough_points("xyz")])
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    return _from_points(xyz.float(), count)


@backend.kernel(
    "stacked_furthest_point_sample",
    declines=cannot_run,
    limits=[few_enough_points("xyz"), UP_TO_THREE_AXES],
)
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    return furthest_in_stacks(_from_points, padded_to(3, xyz.float()), point_counts, pick_counts)


@backend.kernel(
    "furthest_point_sample_with_dist",
    declines=cannot_run,
    limits=[
        Limit(
            f"at most {_MOST_IN_A_TABLE:,} points", lambda table: table.shape[1] <= _MOST_IN_A_TABLE
        )
    ],
)
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    return _from_table(table, count)


@library_op("triton_furthest_point_sample", fake=new_choices)
def _from_points(clouds: Tensor, count: int) -> Tensor:
    """Return the choices among clouds of points, `[batch, points, 3]`."""
    batch, size, _ = clouds.shape
    chosen = new_choices(clouds, count)
    if batch and size >= _MANY_POINTS and count >= _MANY_CHOICES:
        _choose_by_buckets(clouds.contiguous(), chosen)
        return chosen
    tile = block_for(cdiv(size, _HELD), _TILE, _SMALLEST_TILE)
    padded = max(cdiv(size, tile), _HELD) * tile
    args = clouds.contiguous(), clouds.new_empty(batch, 4, padded), chosen, size, padded, count
    programs = batch if count else 0
    warps = max(tile // _PER_WARP, 1)
    launch("points.furthest.from_points", programs, *args, _HELD, tile, num_warps=warps, **UNFUSED)
    return chosen


def _choose_by_buckets(xyz: Tensor, chosen: Tensor) -> None:
    batch, size, _ = xyz.shape
    buckets = _PARTS**_CUTS
    finite = xyz.nan_to_num(0, 0, 0)
    rows = _rows_by_bucket(finite)
    bounds = take_rows(finite, rows).view(batch, buckets, -1, 3).aminmax(dim=2)
    planes = take_rows(xyz, rows).transpose(1, 2).contiguous()
    gaps = torch.where(planes.isfinite().all(1), torch.inf, -torch.inf).float()
    tensors = xyz, planes, rows.int(), gaps, *bounds, chosen
    args = *tensors, size, rows.shape[1] // buckets, chosen.shape[1], buckets, _BUCKET_TILE
    launch("points.furthest.from_buckets", batch, *args, num_warps=_BUCKET_WARPS, **UNFUSED)


def _rows_by_bucket(xyz: Tensor) -> Tensor:
    """Return each cloud's rows, ordered into buckets of points that lie close together.

    A cloud is cut into equal parts along its longest axis, and then each part likewise.
    Copies of the last point fill the buckets to a multiple of 16, which loads as vectors.
    """
    batch, size, _ = xyz.shape
    unit = 16 * _PARTS**_CUTS
    rows = torch.arange(cdiv(size, unit) * unit, device=xyz.device).clamp(max=size - 1)
    rows = rows.expand(batch, -1)
    for cut in range(_CUTS):
        rows = rows.reshape(batch, _PARTS**cut, -1)
        points = take_rows(xyz, rows)
        low, high = points.aminmax(dim=2, keepdim=True)
        along = points.take_along_dim((high - low).argmax(3, keepdim=True), 3)
        rows = rows.gather(2, along.squeeze(3).argsort(dim=2))
    return rows.flatten(1)


@library_op("triton_furthest_point_sample_with_dist", fake=new_choices)
def _from_table(clouds: Tensor, count: int) -> Tensor:
    """Return the choices among clouds given by their distances, `[batch, points, points]`."""
    batch, size, _ = clouds.shape
    chosen = new_choices(clouds, count)
    block = block_for(size, _MOST_IN_A_TABLE, _SMALLEST_TILE)
    args = clouds.contiguous(), chosen, size, count, block
    warps = min(block // _SMALLEST_TILE, 32)
    launch("points.furthest.from_table", batch if count else 0, *args, num_warps=warps)
    return chosen
