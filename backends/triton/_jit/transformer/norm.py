"""RMSNorm. A row longer than `BLOCK` is read twice; otherwise the loops fold away."""

import triton
import triton.language as tl


@triton.jit
def _load(address, inside):
    return tl.load(address, inside, 0).to(tl.float32)


@triton.jit(do_not_specialize=["rows"])
def forward(x, gamma, y, rows, eps, SIZE: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Fill `y` with the rows of `x`, each scaled to a unit mean square and times `gamma`."""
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


@triton.jit
def row_statistics(x, gamma, grad_y, statistics, eps, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    """Store each row's scale, and its mean of gradient times unit row.

    `backward` needs these where it sees only part of a row.
    """
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, SIZE, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = _load(x + row * SIZE + column, column < SIZE)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 0) / SIZE + eps)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, SIZE, BLOCK):
        column = start + tl.arange(0, BLOCK)
        inside = column < SIZE
        grad_unit = _load(grad_y + row * SIZE + column, inside) * _load(gamma + column, inside)
        total += grad_unit * (_load(x + row * SIZE + column, inside) * scale)
    tl.store(statistics + 2 * row, scale)
    tl.store(statistics + 2 * row + 1, tl.sum(total, 0) / SIZE)


@triton.jit(do_not_specialize=["rows", "groups"])
def backward(
    x,
    gamma,
    grad_y,
    statistics,
    grad_x,
    parts,
    rows,
    groups,
    eps,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `grad_x`, and a row of gamma's `parts` for each group of programs.

    Each group takes every `groups`-th tile.
    """
    group = (tl.program_id(0) % groups).to(tl.int64)
    column = tl.program_id(0) // groups * BLOCK + tl.arange(0, BLOCK)
    weight = _load(gamma + column, column < SIZE)[None, :]
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    first = group * ROWS
    while first < rows:
        row = first + tl.arange(0, ROWS)[:, None]
        place = row * SIZE + column[None, :]
        inside = (row < rows) & (column[None, :] < SIZE)
        values, grad = _load(x + place, inside), _load(grad_y + place, inside)
        if statistics is None:
            # With no eps, a row past the end would have an infinite scale.
            scale = tl.rsqrt(tl.sum(values * values, 1)[:, None] / SIZE + eps)
            scale = tl.where(row < rows, scale, 0.0)
            unit = values * scale
            projection = tl.sum(grad * weight * unit, 1)[:, None] / SIZE
        else:
            scale = tl.load(statistics + 2 * row, row < rows, 0)
            unit = values * scale
            projection = tl.load(statistics + 2 * row + 1, row < rows, 0)
        tl.store(grad_x + place, (grad * weight - unit * projection) * scale, inside)
        total += grad * unit
        first += groups * ROWS
    tl.store(parts + group * SIZE + column, tl.sum(total, 0), column < SIZE)


@triton.jit(do_not_specialize=["rows"])
def add_rows(parts, sums, rows, size, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Add the rows of `parts` into `sums`."""
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    first = 0
    while first < rows:
        row = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
        total += tl.load(parts + row * size + column[None, :], (row < rows) & (column < size), 0)
        first += ROWS
    tl.store(sums + column, tl.sum(total, 0), column < size)
