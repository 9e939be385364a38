"""Converts to FP8 and back. These ops work in float32, and have no gradient.

`fp8` names the format: `torch.float8_e4m3fn` or `torch.float8_e5m2`. The bytes travel as uint8.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.precision import at_precision_of
from compat.backends._shared.fp8.formats import BLOCK, TILE, has_tiles, is_inverse, is_transposed
from compat.dispatch import Draw, Form, Op

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FORMAT_NAMES = {E4M3: "E4M3", E5M2: "E5M2"}
DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class Quantized(NamedTuple):
    """A matrix of FP8 bytes as uint8 `[rows, columns]`, with its scale and its format.

    `scale` is the float32 `[]` by which the values were multiplied. For MXFP8 it is uint8
    `[rows, ceil(columns / 32)]`, and a byte stands for its FP8 value times `2 ** (scale - 127)` of
    its block. A float32 scale that has axes is an inverse, by which the FP8 values are multiplied:
    `[1]` for the whole matrix, or `[rows, ceil(columns / 128)]` for its tiles.
    """

    data: Tensor
    scale: Tensor
    format: torch.dtype


def draw_values(draw: Draw, rows: int, size: int, special: bool = False) -> Tensor:
    """Draw values of many sizes, so that some clamp and some are subnormal in FP8."""
    raw = draw.raw_normal(rows, size) * (2 * draw.raw_normal(rows, size)).exp()
    if special:
        raw[0] = 0
        raw[1:5, 1] = torch.tensor([math.nan, math.inf, -math.inf, -0.0])
    values = raw.clamp(-6e4, 6e4).where(raw.isfinite(), raw).to(draw.dtype)
    # A cast may set a NaN's sign, which some kernels keep and others drop.
    return draw.floats(values.where(~raw.isnan(), values.abs()), grad=False)


def draw_scale(draw: Draw, value: float) -> Tensor:
    """Return a float32 `[]` on the sample's device."""
    return torch.tensor(value, dtype=torch.float32, device="cpu").to(draw.device)


def draw_quantized(
    draw: Draw, rows: int, size: int, fp8: torch.dtype, kind: str, transposed: bool = False
) -> Quantized:
    """Draw a quantised matrix `[rows, size]` for a sample, with this `kind` of scale.

    The kinds are "tensor", "blocks", and those of `scaling_of`.
    """

    def lay_out(matrix: Tensor) -> Tensor:
        placed = (matrix.T.contiguous() if transposed else matrix).to(draw.device)
        return placed.T if transposed else placed

    values = 4 * draw.raw_normal(rows, size)
    # Whole numbers have exact sums, whatever order torch's threads take them in.
    values = values if kind in ("tensor", "blocks") else values.round()
    data = values.float().to(fp8).view(torch.uint8)
    if kind in ("tensor", "inverse"):
        scale = draw_scale(draw, 3.3 + rows)
        return Quantized(lay_out(data), 1 / scale.view(1) if kind == "inverse" else scale, fp8)
    if kind != "blocks":
        powers = (draw.raw_normal(rows, math.ceil(size / TILE)).round().clamp(-1, 1) - 2).exp2()
        inverses = 1.5 * powers if kind == "tiles" else powers
        return Quantized(lay_out(data), lay_out(inverses.float()), fp8)
    exponents = (125 + draw.raw_normal(rows, math.ceil(size / BLOCK))).round().byte()
    return Quantized(lay_out(data), lay_out(exponents), fp8)


def scaling_of(scale: Tensor, power_of_two: bool = False) -> str:
    """Name a kind of scale for a kernel's option `scaling`, so that one without it declines."""
    if has_tiles(scale):
        return "power_of_two_tiles" if power_of_two else "tiles"
    return "inverse" if is_inverse(scale) else ""


def layout_and_width(matrix: Tensor, *_: Any) -> tuple[bool, int]:
    """Return whether a matrix is transposed, and its number of features.

    These set apart the kinds of call for the self-check. A weight's gradient has its features as
    rows.
    """
    transposed = is_transposed(matrix)
    return transposed, matrix.shape[0 if transposed else 1]


_amax = Op[Tensor]("fp8_amax", Form("x[...]"))
_quantize = Op[tuple[Tensor, Tensor]](
    "fp8_quantize",
    Form("x[rows columns] -> [rows columns] []", cut="rows", other_sizes=layout_and_width),
)
_quantize_blocks = Op[tuple[Tensor, Tensor]](
    "mxfp8_quantize",
    Form(
        "x[rows columns] -> [rows columns] [rows blocks]", cut="rows", other_sizes=layout_and_width
    ),
)
_dequantize = Op[Tensor](
    "fp8_dequantize",
    Form(
        "data[rows columns] scale[rows blocks] -> [rows columns]",
        cut="rows",
        other_sizes=layout_and_width,
    ),
)


@_amax.define(
    {
        "plain": lambda draw: (draw_values(draw, 5, 37),),
        "long": lambda draw: (draw_values(draw, 301, 229).T,),
        "special": lambda draw: (draw_values(draw, 5, 7, special=True),),
        "empty": lambda draw: (draw_values(draw, 0, 7),),
    },
    dtypes=DTYPES,
)
def amax(x: Tensor) -> Tensor:
    """Return the largest absolute value of `x` as float32 `[]`, or 0 if `x` is empty."""
    return _amax.dispatch(at_most_float32(x))


@_quantize.define(
    {
        "e4m3": lambda draw: (draw_values(draw, 5, 64), draw_scale(draw, 7.3), E4M3),
        "e5m2": lambda draw: (draw_values(draw, 37, 3).T, draw_scale(draw, 0.01), E5M2),
        "long": lambda draw: (draw_values(draw, 301, 229), draw_scale(draw, 900), E5M2),
        "special": lambda draw: (draw_values(draw, 5, 7, special=True), draw_scale(draw, 1), E4M3),
        "empty": lambda draw: (draw_values(draw, 0, 7), draw_scale(draw, 1), E4M3),
    },
    dtypes=DTYPES,
    variant=lambda fp8: FORMAT_NAMES[fp8],
)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the FP8 bytes of `x * scale`, and the `amax` of `x`.

    `x` is `[rows, columns]`, and `scale` is float32 `[]`. The bytes have `x`'s shape, and are
    clamped to the format's range and rounded to nearest even.
    """
    return _quantize.dispatch(at_most_float32(x), scale, fp8)


def _blocks_sample(
    rows: int,
    size: int,
    fp8: torch.dtype,
    round_up: bool,
    *,
    transposed: bool = False,
    special: bool = False,
) -> Callable[[Draw], tuple[Any, ...]]:
    def make(draw: Draw) -> tuple[Any, ...]:
        if transposed:
            return draw_values(draw, size, rows, special).T, fp8, round_up
        return draw_values(draw, rows, size, special), fp8, round_up

    return make


@_quantize_blocks.define(
    {
        "up": _blocks_sample(6, 128, E4M3, True),
        "down": _blocks_sample(6, 75, E4M3, False),
        "up_transposed": _blocks_sample(21, 70, E5M2, True, transposed=True),
        "down_transposed": _blocks_sample(7, 64, E5M2, False, transposed=True),
        "long": _blocks_sample(70, 1001, E5M2, True),
        "special": _blocks_sample(5, 40, E4M3, True, special=True),
        "empty": _blocks_sample(3, 0, E4M3, True),
        "special_transposed": _blocks_sample(9, 5, E4M3, False, special=True, transposed=True),
    },
    dtypes=DTYPES,
    variant=lambda fp8, round_up: FORMAT_NAMES[fp8] + (" up" if round_up else " down"),
)
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    """Return the MXFP8 bytes of `x`, `[rows, columns]`, and the exponents of their blocks.

    A block is 32 values along a row, and the results are as in `Quantized`. With `round_up`, its
    exponent is the least at which nothing clamps. Otherwise it is that of the block's largest
    value, less the format's top exponent. A NaN makes the exponent 255, and so the whole block NaN.
    """
    return _quantize_blocks.dispatch(at_most_float32(x), fp8, round_up)


@_dequantize.define(
    {
        "tensor": lambda draw: (draw_quantized(draw, 5, 37, E4M3, "tensor"),),
        "blocks": lambda draw: (draw_quantized(draw, 5, 70, E5M2, "blocks"),),
        "transposed": lambda draw: (draw_quantized(draw, 19, 70, E4M3, "blocks", True),),
        "inverse": lambda draw: (draw_quantized(draw, 5, 37, E5M2, "inverse"),),
        "tiles": lambda draw: (draw_quantized(draw, 5, 150, E4M3, "tiles"),),
        "tiles_transposed": lambda draw: (draw_quantized(draw, 19, 150, E4M3, "tiles", True),),
    },
    dtypes=[torch.float32],
)
def dequantize(matrix: Quantized) -> Tensor:
    """Return the values of a quantised matrix, as float32 `[rows, columns]`."""
    return _dequantize.dispatch(*matrix, scaling_of(matrix.scale))


def at_most_float32(x: Tensor) -> Tensor:
    """Return `x` without its graph, and in float32 if it is wider."""
    return at_precision_of(x.detach(), torch.float32)
