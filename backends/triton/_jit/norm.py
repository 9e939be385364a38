"""RMSNorm. A row longer than `BLOCK` is read twice; otherwise the loops fold away."""

import triton
import triton.language as tl


@triton.jit
def _load(address, inside):
    return tl.load(address, inside, 0).to(tl.float32)


@triton.jit(do_not_specialize=["rows"])
def forward(
    x, gamma, y, scales, rows, eps, SIZE: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    squares = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, SIZE, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        values = _load(x + row * SIZE + column, (row < rows) & (column < SIZE))
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / SIZE + eps)
    for start in range(0, SIZE, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (column < SIZE)
        unit = _load(x + row * SIZE + column, inside) * scale
        tl.store(y + row * SIZE + column, unit * _load(gamma + column, column < SIZE), inside)
    tl.store(scales + row, scale, row < rows)


@triton.jit
def project(x, gamma, scales, by_y, projections, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """The mean of gradient times unit row, for rows that `backward` sees only a part of."""
    row = tl.program_id(0).to(tl.int64)
    scale = tl.load(scales + row)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, SIZE, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < SIZE
        by_unit = _load(by_y + row * SIZE + column, inside) * _load(gamma + column, inside)
        total += by_unit * (_load(x + row * SIZE + column, inside) * scale)
    tl.store(projections + row, tl.sum(total, 0) / SIZE)


@triton.jit(do_not_specialize=["rows", "groups"])
def backward(
    x,
    gamma,
    scales,
    by_y,
    projections,
    by_x,
    by_gamma,
    rows,
    groups,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each group of programs takes every `groups`-th tile, and fills one row of `by_gamma`."""
    group = (tl.program_id(0) % groups).to(tl.int64)
    column = tl.program_id(0) // groups * BLOCK + tl.arange(0, BLOCK)
    weight = _load(gamma + column, column < SIZE)[None, :]
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    first = group * ROWS
    while first < rows:
        row = first + tl.arange(0, ROWS)[:, None]
        place = row * SIZE + column[None, :]
        inside = (row < rows) & (column[None, :] < SIZE)
        scale = tl.load(scales + row, row < rows, 0)
        unit = _load(x + place, inside) * scale
        grad = _load(by_y + place, inside)
        if projections is None:
            projection = tl.sum(grad * weight * unit, 1)[:, None] / SIZE
        else:
            projection = tl.load(projections + row, row < rows, 0)
        tl.store(by_x + place, (grad * weight - unit * projection) * scale, inside)
        total += grad * unit
        first += groups * ROWS
    tl.store(by_gamma + group * SIZE + column, tl.sum(total, 0), column < SIZE)
