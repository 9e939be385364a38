"""Furthest-point sampling with no wait: one launch makes all the choices."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import take_rows
from compat.backends.triton import backend
from compat.backends.triton._launch import block_for, cdiv, launch
from compat.backends.triton._limits import UNFUSED, cannot_read, too_many_points

_TILE, _HELD, _PER_WARP = 4096, 2, 128
_SMALLEST_TILE = 256
# From these numbers of points and choices on, it pays to sort the points into buckets.
_MANY_POINTS, _MANY_CHOICES = 40_000, 128
_CUTS, _PARTS = 4, 4
_BUCKET_TILE, _BUCKET_WARPS = 512, 4
# The gaps of a table's points all stay in registers.
_MOST_IN_A_TABLE = 2**15


def _declines(xyz: Tensor, count: int) -> Iterator[str]:
    yield from cannot_read(xyz)
    yield from too_many_points(xyz.shape[1])


@backend.kernel("furthest_point_sample", declines=_declines)
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    return _from_points(xyz.float(), count)


def _table_declines(table: Tensor, count: int) -> Iterator[str]:
    yield from cannot_read(table)
    if table.shape[1] > _MOST_IN_A_TABLE:
        yield f"the table has more than {_MOST_IN_A_TABLE:,} points"


@backend.kernel(
    "furthest_point_sample_with_dist",
    declines=_table_declines,
    limits=f"{_MOST_IN_A_TABLE:,} points",
)
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    return _from_table(table, count)


def _new_choice(points: Tensor, count: int) -> Tensor:
    return points.new_empty(points.shape[0], count, dtype=torch.int32)


@library_op("triton_furthest_point_sample", fake=_new_choice)
def _from_points(xyz: Tensor, count: int) -> Tensor:
    chosen, (batch, size, _) = _new_choice(xyz, count), xyz.shape
    if batch and size >= _MANY_POINTS and count >= _MANY_CHOICES:
        _choose_by_buckets(xyz.contiguous(), chosen)
        return chosen
    tile = block_for(cdiv(size, _HELD), _TILE, _SMALLEST_TILE)
    padded = max(cdiv(size, tile), _HELD) * tile
    args = xyz.contiguous(), xyz.new_empty(batch, 4, padded), chosen, size, padded, count
    programs, warps = batch if count else 0, max(tile // _PER_WARP, 1)
    launch("points.furthest.from_points", programs, *args, _HELD, tile, num_warps=warps, **UNFUSED)
    return chosen


def _choose_by_buckets(xyz: Tensor, chosen: Tensor) -> None:
    (batch, size, _), buckets = xyz.shape, _PARTS**_CUTS
    finite = xyz.nan_to_num(0, 0, 0)
    rows = _rows_by_bucket(finite)
    bounds = take_rows(finite, rows).view(batch, buckets, -1, 3).aminmax(dim=2)
    planes = take_rows(xyz, rows).transpose(1, 2).contiguous()
    gaps = torch.where(planes.isfinite().all(1), torch.inf, -torch.inf).float()
    tensors = xyz, planes, rows.int(), gaps, *bounds, chosen
    args = *tensors, size, rows.shape[1] // buckets, chosen.shape[1], buckets, _BUCKET_TILE
    launch("points.furthest.from_buckets", batch, *args, num_warps=_BUCKET_WARPS, **UNFUSED)


def _rows_by_bucket(xyz: Tensor) -> Tensor:
    """Cuts each cloud into equal parts along its longest axis, and then each part likewise.

    Copies of the last point fill the buckets to a multiple of 16, which loads as vectors.
    """
    (batch, size, _), unit = xyz.shape, 16 * _PARTS**_CUTS
    rows = torch.arange(cdiv(size, unit) * unit, device=xyz.device).clamp(max=size - 1)
    rows = rows.expand(batch, -1)
    for cut in range(_CUTS):
        rows = rows.reshape(batch, _PARTS**cut, -1)
        points = take_rows(xyz, rows)
        low, high = points.aminmax(dim=2, keepdim=True)
        along = points.take_along_dim((high - low).argmax(3, keepdim=True), 3)
        rows = rows.gather(2, along.squeeze(3).argsort(dim=2))
    return rows.flatten(1)


@library_op("triton_furthest_point_sample_with_dist", fake=_new_choice)
def _from_table(table: Tensor, count: int) -> Tensor:
    chosen, (batch, size, _) = _new_choice(table, count), table.shape
    block = block_for(size, _MOST_IN_A_TABLE, _SMALLEST_TILE)
    args = table.contiguous(), chosen, size, count, block
    warps = min(block // _SMALLEST_TILE, 32)
    launch("points.furthest.from_table", batch if count else 0, *args, num_warps=warps)
    return chosen
