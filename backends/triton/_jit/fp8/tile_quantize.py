"""FP8 with a scale for each tile of 128 columns."""

import triton
import triton.language as tl

from compat.backends.triton._jit.fp8.quantize import INFINITY, _encode, _fitted_scale, _size_bits
from compat.backends.triton._jit.tiles import _tile


@triton.jit
def quantize_tiles(
    x,
    data,
    inverses,
    rows,
    size,
    row_stride,
    column_stride,
    least_bits,
    SQUARE: tl.constexpr,
    POWER_OF_TWO: tl.constexpr,
    FRACTION: tl.constexpr,
    LEAST: tl.constexpr,
    TOP: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `data` with the FP8 bytes of `x`, and `inverses`, `[tiles, rows]`, with 1 / scale."""
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    values = tl.load(x + row * row_stride + column * column_stride, inside, 0).to(tl.float32)
    sizes = _size_bits(values)
    largest = tl.maximum(tl.max(tl.where(sizes > INFINITY, 0, sizes), 1), least_bits)
    if SQUARE:
        largest = tl.maximum(largest, tl.max(largest, 0))
    scale = _fitted_scale(largest, POWER_OF_TWO, TOP)[:, None]
    tl.store(data + row * size + column, _encode(values * scale, FRACTION, LEAST, TOP), inside)
    tile = tl.program_id(0).to(tl.int64) % ((size - 1) // BLOCK + 1)
    tl.store(inverses + tile * rows + row, tl.div_rn(1.0, scale), row < rows)
