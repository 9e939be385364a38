"""Converts to FP8 with a scale for each tile, by the arithmetic of `quantize`."""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat.backends._shared.fp8.formats import TILE, own_scale
from compat.backends.reference import backend
from compat.backends.reference.fp8._codes import encode, in_blocks


@backend.kernel("fp8_tile_quantize")
def quantize_tiles(
    x: Tensor, fp8: torch.dtype, square: bool, power_of_two: bool, least_amax: float
) -> tuple[Tensor, Tensor]:
    """Return the FP8 bytes of `x`, and for each row the inverse scales of the tiles that it meets.

    `compat._ops.fp8.tile_quantize` states the contract.
    """
    tiles = in_blocks(x.float(), TILE)
    largest = tiles.abs().nan_to_num_(0, torch.inf).amax(2)
    if square:
        bands = pad(largest, (0, 0, 0, -len(x) % TILE)).unflatten(0, (-1, TILE))
        largest = bands.amax(1, keepdim=True).expand_as(bands).flatten(0, 1)[: len(x)]
    scale = own_scale(largest.clamp(min=least_amax), fp8, power_of_two)
    return encode((tiles * scale[..., None]).flatten(1)[:, : x.shape[1]], fp8), scale.reciprocal()
