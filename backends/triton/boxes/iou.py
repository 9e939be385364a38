"""Overlaps of upright boxes, where no gradient is wanted, as in assigning boxes to anchors."""

from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends import Limit
from compat.backends._shared.boxes.iou import new_overlaps
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch, tile_rows
from compat.backends.triton._limits import UNFUSED, cannot_run, wants_gradient

_TILE = 1024
_NO_GRADIENT = Limit(
    "boxes without gradients", lambda first, second: not wants_gradient(first, second)
)


@backend.kernel("box_iou", declines=cannot_run, limits=[_NO_GRADIENT])
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    return _overlaps(first.float(), second.float(), mode, aligned, offset).to(first.dtype)


@library_op("triton_box_iou", fake=new_overlaps)
def _overlaps(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    overlaps = new_overlaps(first, second, aligned)
    rows = 1 if aligned else first.shape[0]
    columns = second.shape[0]
    block = 128 if aligned or columns > 32 else 32
    tile = 1 if aligned else tile_rows(_TILE // block)
    tensors = first.contiguous(), second.contiguous(), overlaps
    programs = cdiv(rows, tile) * cdiv(columns, block)
    options = mode, aligned, offset, tile, block
    launch("boxes.iou.forward", programs, *tensors, rows, columns, *options, **UNFUSED)
    return overlaps
