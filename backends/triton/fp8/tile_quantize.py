"""FP8 with a scale for each tile, in one launch that lays both out as the product reads them."""

import struct

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import TILE
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import cannot_run
from compat.backends.triton.fp8.quantize import format_constants


def _new_tiles(x: Tensor) -> tuple[Tensor, Tensor]:
    inverses = x.new_empty(cdiv(x.shape[1], TILE), x.shape[0], dtype=torch.float32)
    return x.new_empty(x.shape, dtype=torch.uint8), inverses.T


@backend.kernel("fp8_tile_quantize", declines=cannot_run)
@library_op("triton_fp8_tile_quantize", fake=_new_tiles)
def quantize_tiles(
    x: Tensor, fp8: torch.dtype, square: bool, power_of_two: bool, least_amax: float
) -> tuple[Tensor, Tensor]:
    data, inverses = _new_tiles(x)
    rows = TILE if square else TILE // 2
    (least_bits,) = struct.unpack("i", struct.pack("f", least_amax))
    launch(
        "fp8.tile_quantize.quantize_tiles",
        cdiv(x.shape[0], rows) * inverses.shape[1],
        *(x, data, inverses, *x.shape, *x.stride(), least_bits),
        *(square, power_of_two, *format_constants(fp8), rows, TILE),
        num_warps=8,
    )
    return data, inverses
