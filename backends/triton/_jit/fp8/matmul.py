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
