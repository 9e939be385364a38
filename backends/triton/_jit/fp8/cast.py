"""Casts a matrix and its transpose to FP8 in one pass."""

import triton
import triton.language as tl

from compat.backends.triton._jit.fp8.quantize import _encode, _fitted_scale, _size_bits
from compat.backends.triton._jit.tiles import _tile


@triton.jit
def cast(
    x,
    scale,
    largest,
    data,
    turned,
    inverse,
    rows,
    size,
    row_stride,
    column_stride,
    POWER_OF_TWO: tl.constexpr,
    FRACTION: tl.constexpr,
    LEAST: tl.constexpr,
    TOP: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `data`, `inverse` and any `turned`, and raise `largest` to the amax of `x`.

    Without a `scale`, `largest` has that amax already, and gives the scale.
    """
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    values = tl.load(x + row * row_stride + column * column_stride, inside, 0).to(tl.float32)
    if scale is None:
        factor = _fitted_scale(tl.load(largest), POWER_OF_TWO, TOP)
    else:
        factor = tl.load(scale)
        tl.atomic_max(largest, tl.max(_size_bits(values)), sem="relaxed")
    codes = _encode(values * factor, FRACTION, LEAST, TOP)
    tl.store(data + row * size + column, codes, inside)
    if turned is not None:
        tl.store(turned + column * rows + row, codes, inside)
    tl.store(inverse, tl.div_rn(1.0, factor), tl.program_id(0) == 0)
