"""Finds which 3D boxes hold which points, in one launch and with no table but the result."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends import Limit
from compat.backends._shared.points.in_boxes import new_result
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import MOST_POINTS, UNFUSED, cannot_run, few_enough_points

# Points and boxes in a tile.
_FIRST_TILE = 128, 16
_FLAGS_TILE = 64, 32

_LIMITS = (
    few_enough_points("points"),
    Limit("at most 2^30 boxes", lambda boxes: boxes.shape[1] <= MOST_POINTS),
)


@backend.kernel("points_in_boxes_all", declines=cannot_run, limits=_LIMITS)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _search(points.float(), boxes.float(), False)


@backend.kernel("points_in_boxes_part", declines=cannot_run, limits=_LIMITS)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return _search(points.float(), boxes.float(), True)


@library_op("triton_points_in_boxes", fake=new_result)
def _search(points: Tensor, boxes: Tensor, first_only: bool) -> Tensor:
    batch, size, _ = points.shape
    found = new_result(points, boxes, first_only)
    rows, columns = _FIRST_TILE if first_only else _FLAGS_TILE
    rows = tile_rows(rows)
    tensors = points.contiguous(), boxes.contiguous(), found
    args = *tensors, size, boxes.shape[1], first_only, rows, columns
    launch("points.in_boxes.search", batch * cdiv(size, rows), *args, **UNFUSED)
    return found
