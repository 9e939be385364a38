"""The sampling of a deformable convolution, on tiles of `[points, channels]`.

Maps have their channels last. A point is one tap of one deform group at one site: y, x and a scale.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.bilinear import _neighbours, _sample, _spread


@triton.jit
def _points(
    places,
    count,
    per_image,
    height,
    width,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Each point's number, whether it exists, where its channels start, and its place."""
    point = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    exists = point < count
    base = (point // per_image * height * width * GROUPS + point % GROUPS) * DEPTH
    place = places + 3 * point
    y, x = tl.load(place, exists, 0), tl.load(place + 1, exists, 0)
    return point, exists, base, y, x, tl.load(place + 2, exists, 0)


@triton.jit(do_not_specialize=["count", "per_image", "height", "width"])
def forward(
    maps,
    places,
    columns,
    count,
    per_image,
    height,
    width,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    point, exists, base, y, x, scale = _points(
        places, count, per_image, height, width, GROUPS, DEPTH, ROWS
    )
    STEP: tl.constexpr = GROUPS * DEPTH
    y_step = width.to(tl.int64) * STEP
    for block in range(0, DEPTH, BLOCK):
        channel = block + tl.arange(0, BLOCK)[None, :]
        live = exists & (channel < DEPTH)
        value = _sample(maps + base + channel, y, x, live, height, width, y_step, STEP, False)
        tl.store(columns + point * DEPTH + channel, scale * value, live)


@triton.jit(do_not_specialize=["count", "per_image", "height", "width"])
def backward(
    maps,
    places,
    by_columns,
    by_maps,
    by_places,
    count,
    per_image,
    height,
    width,
    GROUPS: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    point, exists, base, y, x, scale = _points(
        places, count, per_image, height, width, GROUPS, DEPTH, ROWS
    )
    STEP: tl.constexpr = GROUPS * DEPTH
    y_step = width.to(tl.int64) * STEP
    line, dy, top, bottom = _neighbours(y, height, exists, False)
    column, dx, left, right = _neighbours(x, width, exists, False)
    by_scale = tl.zeros((ROWS, 1), tl.float32)
    by_y, by_x = by_scale, by_scale
    for block in range(0, DEPTH, BLOCK):
        channel = block + tl.arange(0, BLOCK)[None, :]
        live = exists & (channel < DEPTH)
        grad = tl.load(by_columns + point * DEPTH + channel, live, 0)
        if by_maps is not None:
            sums = by_maps + base + channel
            _spread(sums, scale * grad, y, x, live, height, width, y_step, STEP, False)
        for i in tl.static_range(2):
            for j in tl.static_range(2):
                inside = (bottom if i else top) & (right if j else left)
                start = base + (line + i) * y_step + (column + j) * STEP
                found = tl.load(maps + start + channel, inside & live, 0)
                match = tl.where(inside, tl.sum(found * grad, 1)[:, None], 0.0)
                part_y, part_x = dy if i else 1 - dy, dx if j else 1 - dx
                by_scale += part_y * part_x * match
                by_y += (part_x if i else -part_x) * match
                by_x += (part_y if j else -part_y) * match
    tl.store(by_places + 3 * point, scale * by_y, exists)
    tl.store(by_places + 3 * point + 1, scale * by_x, exists)
    tl.store(by_places + 3 * point + 2, by_scale, exists)
