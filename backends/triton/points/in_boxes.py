"""Which 3D boxes hold which points, in one launch and with no table but the result."""

from collections.abc import Iterator

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_read, too_many_points

# Points and boxes in a tile.
_FIRST_TILE = 128, 16
_FLAGS_TILE = 64, 32


def _declines(points: Tensor, boxes: Tensor) -> Iterator[str]:
    yield from cannot_read(points, boxes.dtype)
    yield from too_many_points(points.shape[1], boxes.shape[1])


@backend.kernel("points_in_boxes_all", declines=_declines)
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _search(points.float(), boxes.float(), False)


@backend.kernel("points_in_boxes_part", declines=_declines)
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return _search(points.float(), boxes.float(), True)


def _new_result(points: Tensor, boxes: Tensor, first_only: bool) -> Tensor:
    shape = points.shape[:2] if first_only else (*points.shape[:2], boxes.shape[1])
    return points.new_empty(shape, dtype=torch.int32)


@library_op("triton_points_in_boxes", fake=_new_result)
def _search(points: Tensor, boxes: Tensor, first_only: bool) -> Tensor:
    found, (batch, size, _) = _new_result(points, boxes, first_only), points.shape
    rows, columns = _FIRST_TILE if first_only else _FLAGS_TILE
    rows = tile_rows(rows)
    tensors = points.contiguous(), boxes.contiguous(), found
    args = *tensors, size, boxes.shape[1], first_only, rows, columns
    launch("points.in_boxes.search", batch * cdiv(size, rows), *args, **UNFUSED)
    return found
