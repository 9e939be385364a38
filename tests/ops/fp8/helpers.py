"""FP8's formats and recipes, and torch's own cast."""

import math

import torch

from compat.transformer_engine.common.recipe import (
    DelayedScaling,
    Float8BlockScaling,
    Float8CurrentScaling,
    Format,
    MXFP8BlockScaling,
)

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
RECIPES = {
    "current": Float8CurrentScaling(),
    "current_e4m3_power_2": Float8CurrentScaling(True, Format.E4M3),
    "delayed": DelayedScaling(),
    "mx_up": MXFP8BlockScaling(),
    "mx_down_hybrid": MXFP8BlockScaling(fp8_format=Format.HYBRID, scale_rounding="down"),
    "tiles": Float8BlockScaling(),
    "tiles_float_hybrid": Float8BlockScaling(True, Format.HYBRID, 1, 1, 2),
}


def cast(values, fp8):
    return values.float().clamp(-torch.finfo(fp8).max, torch.finfo(fp8).max).to(fp8)


def tile_scales(matrix, fp8, height, power_of_two, least=0):
    """Each value's scale, found one tile at a time."""
    scales = torch.ones(matrix.shape)
    for top in range(0, len(matrix), height):
        for left in range(0, matrix.shape[1], 128):
            tile = slice(top, top + height), slice(left, left + 128)
            amax = max(matrix[tile].abs().max().item(), least)
            scale = torch.tensor(torch.finfo(fp8).max / amax if amax else 1).item()
            scales[tile] = 2 ** (math.frexp(scale)[1] - 1) if power_of_two else scale
    return scales
