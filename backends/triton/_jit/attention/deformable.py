"""Deformable attention, on tiles of `[queries, points, channels]`.

A program takes one head of neighbouring queries, whose samples share cache lines.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.masks import _only_if

_MAX_SIDE = tl.constexpr(2**24)


@triton.jit
def _queries(
    program, queries, length, HEADS: tl.constexpr, DEPTH: tl.constexpr, ROWS: tl.constexpr
):
    """Return each query's number among all heads' queries, and where its sample's head starts."""
    head = program % HEADS
    tiles = tl.cdiv(queries, ROWS)
    sample = (program // HEADS // tiles).to(tl.int64)
    row = (program // HEADS % tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    number = (sample * queries + row) * HEADS + head
    return number, (sample * length * HEADS + head) * DEPTH, row < queries


@triton.jit
def _levels_fit(shapes, starts, length, LEVELS: tl.constexpr):
    """Tell whether each level lies inside `length`."""
    fit = length >= 0
    for level in tl.static_range(LEVELS):
        height = tl.load(shapes + 2 * level).to(tl.int64)
        width = tl.load(shapes + 2 * level + 1).to(tl.int64)
        start = tl.load(starts + level)
        fit &= (tl.minimum(height, width) >= 0) & (tl.maximum(height, width) <= _MAX_SIDE)
        fit &= (start >= 0) & (start <= length - height * width)
    return fit


@triton.jit
def _locate(shapes, starts, level, locations, live):
    """Return the top left pixel, the distances from it, and which of the four pixels exist."""
    height = tl.load(shapes + 2 * level).to(tl.int32)
    width = tl.load(shapes + 2 * level + 1).to(tl.int32)
    across = tl.load(locations, live, 0).to(tl.float32) * width
    down = tl.load(locations + 1, live, 0).to(tl.float32) * height
    # NaN fails the comparison, so it lands outside, and every value fits an int32.
    across = tl.minimum(tl.where(across > -2, across, -2.0), 33554432.0) - 0.5
    down = tl.minimum(tl.where(down > -2, down, -2.0), 33554432.0) - 0.5
    column, line = tl.floor(across), tl.floor(down)
    x, y = column.to(tl.int32), line.to(tl.int32)
    left, right = (x >= 0) & (x < width), (x >= -1) & (x < width - 1)
    top, bottom = live & (y >= 0) & (y < height), live & (y >= -1) & (y < height - 1)
    pixel = tl.load(starts + level) + y.to(tl.int64) * width + x
    return pixel, width, across - column, down - line, left, right, top, bottom


@triton.jit(do_not_specialize=["queries", "length"])
def forward(
    value,
    shapes,
    starts,
    locations,
    weights,
    output,
    fault,
    queries,
    length,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `output` with each query's weighted samples, and set `fault` if the levels are bad."""
    BLOCKS: tl.constexpr = (DEPTH + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    query, base, exists = _queries(program // BLOCKS, queries, length, HEADS, DEPTH, ROWS)
    channel = program % BLOCKS * BLOCK + tl.arange(0, BLOCK)[None, None, :]
    fit = _levels_fit(shapes, starts, length, LEVELS)
    total = tl.zeros((ROWS, GROUP, BLOCK), tl.float32)
    for level in range(LEVELS):
        for first in range(0, POINTS, GROUP):
            point = first + tl.arange(0, GROUP)[None, :, None]
            place = (query * LEVELS + level) * POINTS + point
            live = exists & (point < POINTS)
            weight = tl.load(weights + place, live, 0).to(tl.float32)
            pixel, width, dx, dy, left, right, top, bottom = _locate(
                shapes, starts, level, locations + 2 * place, _only_if(fit, live)
            )
            for i in tl.static_range(2):
                for j in tl.static_range(2):
                    inside = (bottom if i else top) & (right if j else left)
                    share = (dy if i else 1 - dy) * (dx if j else 1 - dx) * weight
                    start = base + (pixel + i * width + j) * (HEADS * DEPTH)
                    found = tl.load(value + start + channel, inside & (channel < DEPTH), 0)
                    total += tl.where(inside, share, 0.0) * found.to(tl.float32)
    result = tl.where(fit, tl.sum(total, 1)[:, None, :], float("nan"))
    tl.store(fault, 1, (fit == 0) & (program == 0))
    tl.store(output + query * DEPTH + channel, result, exists & (channel < DEPTH))


@triton.jit(do_not_specialize=["queries", "length"])
def backward(
    value,
    shapes,
    starts,
    locations,
    weights,
    grad_output,
    grad_value,
    grad_locations,
    grad_weights,
    queries,
    length,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill the gradients of the locations and weights, and add to `grad_value` if it is given."""
    query, base, exists = _queries(tl.program_id(0), queries, length, HEADS, DEPTH, ROWS)
    fit = _levels_fit(shapes, starts, length, LEVELS)
    for level in range(LEVELS):
        for first in range(0, POINTS, GROUP):
            point = first + tl.arange(0, GROUP)[None, :, None]
            place = (query * LEVELS + level) * POINTS + point
            live = exists & (point < POINTS)
            weight = tl.load(weights + place, live, 0).to(tl.float32)
            pixel, width, dx, dy, left, right, top, bottom = _locate(
                shapes, starts, level, locations + 2 * place, _only_if(fit, live)
            )
            grad_weight = tl.zeros((ROWS, GROUP, 1), tl.float32)
            grad_dx, grad_dy = grad_weight, grad_weight
            for block in range(0, DEPTH, BLOCK):
                channel = block + tl.arange(0, BLOCK)[None, None, :]
                grad = tl.load(grad_output + query * DEPTH + channel, exists & (channel < DEPTH), 0)
                grad = grad.to(tl.float32)
                for i in tl.static_range(2):
                    for j in tl.static_range(2):
                        inside = (bottom if i else top) & (right if j else left)
                        wanted = inside & (channel < DEPTH)
                        part_y, part_x = dy if i else 1 - dy, dx if j else 1 - dx
                        offset = base + (pixel + i * width + j) * (HEADS * DEPTH) + channel
                        found = tl.load(value + offset, wanted, 0).to(tl.float32)
                        if grad_value is not None:
                            spread = part_y * part_x * weight * grad
                            tl.atomic_add(grad_value + offset, spread, wanted, sem="relaxed")
                        match = tl.where(inside, tl.sum(found * grad, 2)[:, :, None], 0.0)
                        grad_weight += part_y * part_x * match
                        grad_dx += (part_y if j else -part_y) * match
                        grad_dy += (part_x if i else -part_x) * match
            height = tl.load(shapes + 2 * level).to(tl.int32)
            weight = tl.where((top | bottom) & (left | right), weight, 0.0)
            tl.store(grad_weights + place, grad_weight, live)
            tl.store(grad_locations + 2 * place, grad_dx * weight * width, live)
            tl.store(grad_locations + 2 * place + 1, grad_dy * weight * height, live)
