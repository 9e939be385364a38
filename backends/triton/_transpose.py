"""Changes a tensor's layout and dtype in one pass, with reads and writes that both coalesce."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat.backends.triton._launch import block_for, cdiv, launch, tile_rows

_SIDE, _TILE = 64, 4096


def is_channels_last(maps: Tensor) -> bool:
    """Tell whether `[batch, channels, height, width]` lies densely with its channels last."""
    return maps.is_contiguous(memory_format=torch.channels_last)


def to_channels_last(maps: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `[batch, channels, height, width]` as a dense `[batch, height, width, channels]`."""
    if is_channels_last(maps):
        return maps.permute(0, 2, 3, 1).to(dtype)
    batch, channels, height, width = maps.shape
    moved = maps.new_empty((batch, height, width, channels), dtype=dtype)
    _transpose(maps.contiguous(), moved, None, batch, channels, height * width)
    return moved


def from_channels_last(
    values: Tensor, shape: Sequence[int], dtype: torch.dtype, bias: Tensor | None = None
) -> Tensor:
    """Return dense, channels-last values as a dense `shape`, plus each channel's bias."""
    moved = values.new_empty(shape, dtype=dtype)
    _transpose(values, moved, bias, shape[0], math.prod(shape[2:]), shape[1])
    return moved


def _transpose(
    source: Tensor, target: Tensor, bias: Tensor | None, batch: int, rows: int, columns: int
) -> None:
    wide = block_for(columns, _SIDE)
    tall = block_for(rows, tile_rows(_TILE // wide))
    programs = batch * cdiv(rows, tall) * cdiv(columns, wide)
    launch("transpose.matrices", programs, source, target, bias, rows, columns, tall, wide)
