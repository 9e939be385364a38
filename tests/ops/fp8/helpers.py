"""FP8's formats and recipes, and torch's own cast."""

import torch

from compat.transformer_engine.common.recipe import (
    DelayedScaling,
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
}


def cast(values, fp8):
    return values.float().clamp(-torch.finfo(fp8).max, torch.finfo(fp8).max).to(fp8)
