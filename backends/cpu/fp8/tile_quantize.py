"""FP8 with a scale for each tile, in C++. A transposed matrix is worked on as it lies."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import FP8_FORMATS, TILE, is_transposed
from compat.backends._shared.fp8.quantize import new_tiles
from compat.backends.cpu import backend
from compat.backends.cpu._native import native


@backend.kernel("fp8_tile_quantize")
def quantize_tiles(
    x: Tensor, fp8: torch.dtype, square: bool, power_of_two: bool, least_amax: float
) -> tuple[Tensor, Tensor]:
    side, rule = TILE if square else 1, (fp8, power_of_two, least_amax)
    if is_transposed(x):
        data, inverses = _quantize_tiles(x.T, TILE, side, *rule)
        return data.T, inverses.repeat_interleave(side, 1)[:, : len(x)].T
    data, inverses = _quantize_tiles(x, side, TILE, *rule)
    return data, inverses.repeat_interleave(side, 0)[: len(x)]


@library_op("fp8_tile_quantize", fake=new_tiles)
def _quantize_tiles(
    x: Tensor, height: int, width: int, fp8: torch.dtype, power_of_two: bool, least_amax: float
) -> tuple[Tensor, Tensor]:
    rule = FP8_FORMATS[fp8].fraction_bits, power_of_two, least_amax
    return native().fp8_tile_quantize(x.contiguous(), height, width, *rule)
