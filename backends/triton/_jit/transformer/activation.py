"""Activations. A gated input has `2 * size` columns, and any other `size`."""

import triton
import triton.language as tl

from compat.backends.triton._jit.tiles import _tile


@triton.jit
def _value_and_slope(x, FUNCTION: tl.constexpr):
    if FUNCTION == "relu":
        value = tl.where(x <= 0, 0.0, x)
        slope = tl.where(x <= 0, 0.0, 1.0)
    elif FUNCTION == "srelu":
        positive = tl.where(x <= 0, 0.0, x)
        value = positive * positive
        slope = 2 * positive
    else:
        # The others are built on sigmoid(z), and `pull` is x times the slope of z.
        if FUNCTION == "gelu":
            bounded = tl.minimum(tl.maximum(x, -30.0), 30.0)
            square = bounded * bounded
            z = 1.5957691216057308 * bounded * (1 + 0.044715 * square)
            pull = 1.5957691216057308 * bounded * (1 + 0.134145 * square)
        elif FUNCTION == "qgelu":
            z = 1.702 * x
            pull = z
        else:
            z = x
            pull = x
        # From the smaller tail, since 1 - sigmoid(z) would cancel.
        tail = tl.exp(-tl.abs(z))
        larger = 1 / (1 + tail)
        sigmoid = tl.where(z < 0, tail * larger, larger)
        if FUNCTION == "sigmoid":
            value = sigmoid
            slope = tail * larger * larger
        else:
            value = x * sigmoid
            slope = sigmoid + pull * (tail * larger * larger)
    return value, slope


@triton.jit(do_not_specialize=["rows"])
def forward(
    x,
    y,
    rows,
    size,
    FUNCTION: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `y` with the activation of `x`."""
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    source = row * (2 if GATED else 1) * size + column
    value, _ = _value_and_slope(tl.load(x + source, inside, 0).to(tl.float32), FUNCTION)
    if GATED:
        value *= tl.load(x + source + size, inside, 0).to(tl.float32)
    tl.store(y + row * size + column, value, inside)


@triton.jit(do_not_specialize=["rows"])
def backward(
    x,
    grad_y,
    grad_x,
    rows,
    size,
    FUNCTION: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `grad_x`, computing the activation again from `x`."""
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    source = row * (2 if GATED else 1) * size + column
    grad = tl.load(grad_y + row * size + column, inside, 0).to(tl.float32)
    value, slope = _value_and_slope(tl.load(x + source, inside, 0).to(tl.float32), FUNCTION)
    if GATED:
        gate = tl.load(x + source + size, inside, 0).to(tl.float32)
        tl.store(grad_x + source + size, grad * value, inside)
        grad *= gate
    if FUNCTION == "relu" or FUNCTION == "srelu":
        grad = tl.where(slope == 0, 0.0, grad)  # As in torch, even an infinite gradient stops.
    tl.store(grad_x + source, grad * slope, inside)
