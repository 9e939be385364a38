"""Rotary embedding, over three leading axes of any strides and a dense last one."""

import triton
import triton.language as tl


@triton.jit
def _load_pairs(
    rows,
    live,
    start,
    HALF: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    if INTERLEAVED:
        # One dense read, parted in registers.
        column = 2 * start + tl.arange(0, 2 * BLOCK)[None, :]
        both = tl.load(rows + column, live & (column < 2 * HALF), 0).to(tl.float32)
        a, b = tl.split(tl.reshape(both, (ROWS, BLOCK, 2)))
    else:
        column = start + tl.arange(0, BLOCK)[None, :]
        a = tl.load(rows + column, live & (column < HALF), 0).to(tl.float32)
        b = tl.load(rows + HALF + column, live & (column < HALF), 0).to(tl.float32)
    return a, b


@triton.jit(do_not_specialize=["rows", "middle", "inner"])
def rotate(
    x,
    cos,
    sin,
    y,
    rows,
    middle,
    inner,
    x_i,
    x_j,
    x_k,
    table_i,
    table_j,
    table_k,
    y_i,
    y_j,
    y_k,
    SIZE: tl.constexpr,
    HALF: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    ADJOINT: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `y` with `x` turned by the tables, or by the adjoint of that turn."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    i, j, k = row // inner // middle, row // inner % middle, row % inner
    source = x + (i * x_i + j * x_j + k * x_k)
    target = y + (i * y_i + j * y_j + k * y_k)
    table = i * table_i + j * table_j + k * table_k
    for start in range(0, HALF, BLOCK):
        a, b = _load_pairs(source, live, start, HALF, INTERLEAVED, ROWS, BLOCK)
        cos_a, cos_b = _load_pairs(cos + table, live, start, HALF, INTERLEAVED, ROWS, BLOCK)
        sin_a, sin_b = _load_pairs(sin + table, live, start, HALF, INTERLEAVED, ROWS, BLOCK)
        if ADJOINT:
            first, second = a * cos_a + b * sin_b, b * cos_b - a * sin_a
        else:
            first, second = a * cos_a - b * sin_a, b * cos_b + a * sin_b
        if INTERLEAVED:
            column = 2 * start + tl.arange(0, 2 * BLOCK)[None, :]
            both = tl.reshape(tl.join(first, second), (ROWS, 2 * BLOCK))
            tl.store(target + column, both, live & (column < 2 * HALF))
        else:
            column = start + tl.arange(0, BLOCK)[None, :]
            tl.store(target + column, first, live & (column < HALF))
            tl.store(target + HALF + column, second, live & (column < HALF))
    for start in range(2 * HALF, SIZE, 2 * BLOCK):
        rest = start + tl.arange(0, 2 * BLOCK)[None, :]
        inside = live & (rest < SIZE)
        tl.store(target + rest, tl.load(source + rest, inside), inside)
