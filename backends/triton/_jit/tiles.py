"""Finds a program's part of a matrix."""

import triton
import triton.language as tl


@triton.jit
def _tile(rows, size, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Return rows and columns that broadcast to `[ROWS, BLOCK]`, and which lie in the matrix."""
    program = tl.program_id(0).to(tl.int64)
    across = (size - 1) // BLOCK + 1
    row = (program // across * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program % across * BLOCK + tl.arange(0, BLOCK))[None, :]
    return row, column, (row < rows) & (column < size)
