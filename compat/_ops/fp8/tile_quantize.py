"""Converts to FP8 with a float32 scale for each tile of 1 by 128 values, or of 128 by 128."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._ops.fp8.quantize import (
    DTYPES,
    E4M3,
    E5M2,
    FORMAT_NAMES,
    at_most_float32,
    draw_values,
    layout_and_width,
)
from compat.dispatch import Draw, Form, Op


def _sample(
    rows: int, size: int, *settings: Any, transposed: bool = False, special: bool = False
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        if transposed:
            return draw_values(draw, size, rows, special).T, *settings
        return draw_values(draw, rows, size, special), *settings

    return make


_quantize_tiles = Op[tuple[Tensor, Tensor]](
    "fp8_tile_quantize",
    Form("x[rows columns] -> [rows columns] [rows tiles]", other_sizes=layout_and_width),
)


@_quantize_tiles.define(
    {
        "rows": _sample(6, 256, E4M3, False, True, 0.0),
        "rows_transposed": _sample(21, 150, E5M2, False, False, 0.0, transposed=True),
        "squares": _sample(131, 150, E4M3, True, False, 0.0),
        "squares_transposed": _sample(150, 131, E5M2, True, True, 0.0, transposed=True),
        "floor": _sample(5, 131, E4M3, False, False, 30.0),
        "special": _sample(6, 40, E4M3, False, True, 0.0, special=True),
        "empty": _sample(3, 0, E4M3, True, True, 0.0),
    },
    dtypes=DTYPES,
    variant=lambda fp8: FORMAT_NAMES[fp8],
)
def quantize_tiles(
    x: Tensor, fp8: torch.dtype, square: bool, power_of_two: bool, least_amax: float
) -> tuple[Tensor, Tensor]:
    """Return the FP8 bytes of `x`, `[rows, columns]`, and the inverses of its tiles' scales.

    A tile is 128 values along a row, and if `square` along each of 128 rows. Its scale takes its
    amax, or `least_amax` if that is larger, to the format's largest value, and with `power_of_two`
    is rounded down. NaN does not count, and an amax of 0 or infinity gives a scale of 1. The
    inverses are float32 `[rows, ceil(columns / 128)]`, so the rows of a square repeat theirs.
    """
    return _quantize_tiles.dispatch(at_most_float32(x), fp8, square, power_of_two, least_amax)
