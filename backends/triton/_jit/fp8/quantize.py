"""FP8 by float32 and integer arithmetic, so that GPUs without FP8 give the same bytes.

A format is its `FRACTION` bits, and the exponents of its `LEAST` normal and its `TOP` value.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.tiles import _tile

INFINITY = tl.constexpr(0x7F800000)
NAN = tl.constexpr(0x7FC00000)


@triton.jit
def _size_bits(values):
    """Return the magnitudes' bits, which order as the magnitudes do, with NaN the largest."""
    return values.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _power_of_two(biased):
    bits = tl.where(biased == 0, 1 << 22, tl.where(biased == 255, NAN, biased << 23))
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _fitted_scale(largest, POWER_OF_TWO: tl.constexpr, TOP: tl.constexpr):
    """Return the scale that takes an amax, given as its bits, to the format's largest value."""
    quotient = tl.div_rn(1.75 * 2**TOP, largest.to(tl.float32, bitcast=True))
    bits = tl.minimum(_size_bits(quotient), INFINITY - 1)
    if POWER_OF_TWO:
        bits &= INFINITY
    return tl.where((largest > 0) & (largest < INFINITY), bits.to(tl.float32, bitcast=True), 1.0)


@triton.jit
def _encode(values, FRACTION: tl.constexpr, LEAST: tl.constexpr, TOP: tl.constexpr):
    given = _size_bits(values)
    size = tl.minimum(given, (127 + TOP) << 23 | 3 << 21)  # Both formats end at 1.75 * 2**TOP.
    binade = tl.maximum(size & INFINITY, (127 + LEAST) << 23)
    # A float32 of this size is spaced as the format is, so adding it rounds to nearest even.
    anchor = binade + ((23 - FRACTION) << 23)
    moved = size.to(tl.float32, bitcast=True) + anchor.to(tl.float32, bitcast=True)
    steps = moved.to(tl.int32, bitcast=True) - anchor
    code = (binade >> (23 - FRACTION)) - ((127 + LEAST) << FRACTION) + steps
    sign = (values.to(tl.int32, bitcast=True) >> 24) & 128
    return tl.where(given > INFINITY, 127, code | sign).to(tl.uint8)


@triton.jit
def _decode(code, FRACTION: tl.constexpr, LEAST: tl.constexpr, TOP: tl.constexpr):
    level = tl.maximum(((code & 127) >> FRACTION) - 1, 0)
    steps = (code & 127) - (level << FRACTION)
    spacing = ((level + (127 + LEAST - FRACTION)) << 23).to(tl.float32, bitcast=True)
    size = (steps.to(tl.float32) * spacing).to(tl.int32, bitcast=True)
    bits = tl.where(size > ((127 + TOP) << 23 | 3 << 21), NAN, size | (code >> 7 << 31))
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _read_with_amax(x, largest, count, BLOCK: tl.constexpr):
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + place, place < count, 0).to(tl.float32)
    # A maximum is the same in any order, so this is deterministic.
    tl.atomic_max(largest, tl.max(_size_bits(values), 0), sem="relaxed")
    return place, values


@triton.jit
def amax(x, largest, count, BLOCK: tl.constexpr):
    """Raise `largest` to the largest magnitude in `x`."""
    _read_with_amax(x, largest, count, BLOCK)


@triton.jit
def quantize(
    x,
    scale,
    data,
    largest,
    count,
    FRACTION: tl.constexpr,
    LEAST: tl.constexpr,
    TOP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `data` with the FP8 bytes of `x` times `scale`, and raise `largest` as `amax` does."""
    place, values = _read_with_amax(x, largest, count, BLOCK)
    scaled = values * tl.load(scale).to(tl.float32)
    tl.store(data + place, _encode(scaled, FRACTION, LEAST, TOP), place < count)


@triton.jit
def quantize_blocks(
    x,
    data,
    exponents,
    rows,
    size,
    row_stride,
    column_stride,
    ROUND_UP: tl.constexpr,
    FRACTION: tl.constexpr,
    LEAST: tl.constexpr,
    TOP: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `data` with the FP8 bytes of `x`, and `exponents` with each block's scale."""
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    values = tl.load(x + row * row_stride + column * column_stride, inside, 0).to(tl.float32)
    blocks = tl.reshape(values, (ROWS, BLOCK // 32, 32))
    largest = tl.max(_size_bits(blocks), 2)
    bits = tl.minimum(largest, INFINITY)
    if ROUND_UP:
        # A fraction above 1.75 carries into the exponent.
        exponent = tl.where(bits == INFINITY, 254, ((bits + 0x1FFFFF) >> 23) - TOP)
    else:
        exponent = (bits >> 23) - TOP
    exponent = tl.where(largest > INFINITY, 255, tl.maximum(exponent, 0))
    inverse = _power_of_two(tl.where(exponent == 255, 255, 254 - exponent))
    codes = _encode(blocks * inverse[:, :, None], FRACTION, LEAST, TOP)
    tl.store(data + row * size + column, tl.reshape(codes, (ROWS, BLOCK)), inside)
    count = (size - 1) // 32 + 1
    _, block, exists = _tile(rows, count, ROWS, BLOCK // 32)
    tl.store(exponents + row * count + block, exponent.to(tl.uint8), exists)


@triton.jit
def dequantize(
    data,
    scale,
    y,
    rows,
    size,
    row_stride,
    column_stride,
    SHARING: tl.constexpr,
    FRACTION: tl.constexpr,
    LEAST: tl.constexpr,
    TOP: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `y` with the values of FP8 bytes, undoing the scales.

    `SHARING` values of a row have one scale, or with 0 the whole matrix has.
    """
    row, column, inside = _tile(rows, size, ROWS, BLOCK)
    code = tl.load(data + row * row_stride + column * column_stride, inside, 0).to(tl.int32)
    values = _decode(code, FRACTION, LEAST, TOP)
    if SHARING:
        given = tl.load(scale + row * ((size - 1) // SHARING + 1) + column // SHARING, inside, 0)
        if scale.dtype.element_ty == tl.uint8:
            values *= _power_of_two(given.to(tl.int32))
        else:
            values *= given
    else:
        values = tl.div_rn(values, tl.load(scale).to(tl.float32))
    tl.store(y + row * size + column, values, inside)
