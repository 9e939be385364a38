"""The SDE step. Launch these with fusion off, so that sampling and replay round alike."""

import triton
import triton.language as tl

from compat.backends.triton._jit.tiles import _tile


@triton.jit
def _store_sums(sums, values, row, rows, size, ROWS: tl.constexpr, LEVELS: tl.constexpr):
    """Add neighbours, level by level, and store one sum for each row of the tile.

    The order of a longer `tl.sum` follows the layout in registers, which changes with the dtypes
    and the alignment. A sum of two has only one result.
    """
    for level in tl.static_range(LEVELS):
        values = tl.sum(tl.reshape(values, (ROWS, 1 << (LEVELS - 1 - level), 2)), 2)
    across = (size - 1) // (1 << LEVELS) + 1
    tl.store(sums + row * across + tl.program_id(0) % across, values, row < rows)


@triton.jit(do_not_specialize=["rows"])
def forward(
    sample,
    output,
    other,
    sample_scale,
    output_scale,
    noise_scale,
    drawn,
    means,
    residuals,
    errors,
    rows,
    size,
    share,
    ROWS: tl.constexpr,
    LEVELS: tl.constexpr,
):
    """Take one step, and store each tile's sum of squared errors."""
    row, column, inside = _tile(rows, size, ROWS, 1 << LEVELS)
    place = row * size + column
    a = tl.load(sample_scale + row, row < rows, 0).to(tl.float32)
    b = tl.load(output_scale + row, row < rows, 0).to(tl.float32)
    x = tl.load(sample + place, inside, 0).to(tl.float32)
    v = tl.load(output + place, inside, 0).to(tl.float32)
    y = tl.load(other + place, inside, 0).to(tl.float32)
    mean = a * x + b * v
    if noise_scale is not None:
        s = tl.load(noise_scale + row, row < rows, 0).to(tl.float32)
        rounded = (mean + s * y).to(drawn.dtype.element_ty)
        tl.store(drawn + place, rounded, inside)
        y = rounded.to(tl.float32)
    tl.store(means + place, mean, inside)
    residual = y - mean
    if residuals is not None:
        tl.store(residuals + place, residual, inside)
    squares = tl.where(inside, residual * residual * share, 0.0)
    _store_sums(errors, squares, row, rows, size, ROWS, LEVELS)


@triton.jit(do_not_specialize=["rows"])
def add_parts(parts, sums, rows, size, ROWS: tl.constexpr, LEVELS: tl.constexpr):
    """Add each row's `parts`, a tile at a time, into fewer `sums`."""
    row, column, inside = _tile(rows, size, ROWS, 1 << LEVELS)
    values = tl.load(parts + row * size + column, inside, 0)
    _store_sums(sums, values, row, rows, size, ROWS, LEVELS)


@triton.jit(do_not_specialize=["rows"])
def backward(
    residuals,
    grad_drawn,
    grad_mean,
    grad_error,
    sample_scale,
    output_scale,
    grad_sample,
    grad_output,
    rows,
    size,
    share,
    ROWS: tl.constexpr,
    LEVELS: tl.constexpr,
):
    """Fill the gradients of the sample and of the model's output, where they are given."""
    row, column, inside = _tile(rows, size, ROWS, 1 << LEVELS)
    place = row * size + column
    grad = tl.zeros((ROWS, 1 << LEVELS), tl.float32)
    if grad_error is not None:
        pull = tl.load(grad_error + row, row < rows, 0) * (-2 * share)
        grad += pull * tl.load(residuals + place, inside, 0)
    if grad_drawn is not None:
        grad += tl.load(grad_drawn + place, inside, 0).to(tl.float32)
    if grad_mean is not None:
        grad += tl.load(grad_mean + place, inside, 0)
    if grad_sample is not None:
        tl.store(grad_sample + place, grad * tl.load(sample_scale + row, row < rows, 0), inside)
    if grad_output is not None:
        tl.store(grad_output + place, grad * tl.load(output_scale + row, row < rows, 0), inside)
