"""The bilinear sampling that RoIAlign and deformable convolution share.

Tiles are `[points, channels]`. A point's place and `live` do not vary along the channels, and only
`has_channel` does, so the compiler sees that a pixel's channels can be read as vectors. `planes`
points at each channel's first pixel, and pixels lie `STEP` apart.
"""

import triton
import triton.language as tl


@triton.jit
def _neighbours(at, size, live, CLAMP: tl.constexpr):
    """Return on one axis the lower pixel, the distance from it, and which of the two exist.

    Zeros surround the map. With `CLAMP`, a point up to a pixel outside first moves to the edge.
    """
    # NaN fails the comparisons, so it lands outside.
    if CLAMP:
        near = live & (at >= -1) & (at <= size)
        at = tl.maximum(tl.minimum(at, size - 1.0), 0.0)
    else:
        near = live & (at > -1) & (at < size)
    at = tl.where(near, at, 0.0)
    low = tl.floor(at)
    pixel = low.to(tl.int32)
    return pixel, at - low, near & (pixel >= 0) & (pixel < size), near & (pixel < size - 1)


@triton.jit
def _add_sample(
    total,
    planes,
    share,
    y,
    x,
    live,
    has_channel,
    height,
    width,
    STEP: tl.constexpr,
    CLAMP: tl.constexpr,
):
    """Return `total` plus `share` of the sample at (y, x)."""
    line, dy, top, bottom = _neighbours(y, height, live, CLAMP)
    column, dx, left, right = _neighbours(x, width, live, CLAMP)
    for i in tl.static_range(2):
        pixels = planes + ((line + i).to(tl.int64) * width + column) * STEP
        for j in tl.static_range(2):
            inside = (bottom if i else top) & (right if j else left)
            found = tl.load(pixels + j * STEP, inside & has_channel, 0).to(tl.float32)
            weight = (dy if i else 1 - dy) * (dx if j else 1 - dx) * share
            total = tl.fma(tl.broadcast_to(weight, found.shape), found, total)
    return total


@triton.jit
def _spread(
    planes, grad, y, x, live, has_channel, height, width, STEP: tl.constexpr, CLAMP: tl.constexpr
):
    """Add a sample's gradient to its four pixels."""
    line, dy, top, bottom = _neighbours(y, height, live, CLAMP)
    column, dx, left, right = _neighbours(x, width, live, CLAMP)
    for i in tl.static_range(2):
        pixels = planes + ((line + i).to(tl.int64) * width + column) * STEP
        for j in tl.static_range(2):
            inside = (bottom if i else top) & (right if j else left)
            weight = (dy if i else 1 - dy) * (dx if j else 1 - dx)
            tl.atomic_add(pixels + j * STEP, weight * grad, inside & has_channel, sem="relaxed")
