"""Moves channels between the first axis and the last."""

import triton
import triton.language as tl


@triton.jit
def matrices(source, target, bias, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Copy `[batch, rows, columns]` to `[batch, columns, rows]`, adding each column's `bias`."""
    down, across = tl.cdiv(rows, ROWS), tl.cdiv(columns, COLUMNS)
    program = tl.program_id(0)
    start = (program // across // down).to(tl.int64) * rows * columns
    row = (program // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (program % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    exists = (row < rows) & (column < columns)
    values = tl.load(source + start + row * columns + column, exists).to(tl.float32)
    if bias is not None:
        values += tl.load(bias + column, column < columns).to(tl.float32)
    tl.store(target + start + column * rows + row, values, exists)
