"""Lays out an FP8 matrix for torch's scaled product."""

import triton
import triton.language as tl

from compat.backends.triton._jit.tiles import _tile


@triton.jit
def pad(
    data,
    padded,
    rows,
    size,
    row_stride,
    column_stride,
    new_rows,
    new_size,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Copy a matrix of any strides into the dense `padded`, with zeros beyond its edges."""
    row, column, inside = _tile(new_rows, new_size, ROWS, BLOCK)
    source = data + row * row_stride + column * column_stride
    codes = tl.load(source, (row < rows) & (column < size), 0)
    tl.store(padded + row * new_size + column, codes, inside)


@triton.jit
def multiply_tiles(
    a,
    a_inverses,
    b,
    b_inverses,
    bias,
    y,
    rows,
    columns,
    inner,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
    BAND: tl.constexpr,
):
    """Fill `y` with `a @ b.T + bias`, for dense FP8 matrices with inverse scales `[tiles, rows]`.

    Tensor cores multiply one tile at a time, and the scaled results are summed in float32.
    """
    # Programs go down a `BAND` of tiles before they go across, so both factors stay in the cache.
    per_band = BAND * tl.cdiv(columns, COLUMNS)
    top, place = tl.program_id(0) // per_band * BAND, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(rows, ROWS) - top, BAND)
    row = (top + place % height).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = (place // height).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    # Past the edges it reads the first rows again, and stores nothing.
    a_row, b_row = row % rows, column % columns
    along = tl.arange(0, TILE)
    a += a_row[:, None] * inner + along[None, :]
    b += b_row[None, :] * inner + along[:, None]
    a_inverses += a_row
    b_inverses += b_row
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(inner // TILE):
        product = tl.dot(tl.load(a), tl.load(b))
        total += product * tl.load(a_inverses)[:, None] * tl.load(b_inverses)[None, :]
        a += TILE
        b += TILE
        a_inverses += rows
        b_inverses += columns
    if bias is not None:
        total += tl.load(bias + b_row).to(tl.float32)[None, :]
    inside = (row < rows)[:, None] & (column < columns)[None, :]
    tl.store(y + row[:, None] * columns + column[None, :], total.to(y.dtype.element_ty), inside)
