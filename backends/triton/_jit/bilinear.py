"""The bilinear sampling that RoIAlign and deformable convolution share."""

import triton
import triton.language as tl


@triton.jit
def _neighbours(at, size, live, CLAMP: tl.constexpr):
    """Along one axis: the lower pixel, the distance from it, and which of the two pixels exist.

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
    pixel = low.to(tl.int64)
    return pixel, at - low, near & (pixel >= 0) & (pixel < size), near & (pixel + 1 < size)


@triton.jit
def _sample(planes, y, x, live, height, width, y_step, x_step, CLAMP: tl.constexpr):
    line, dy, top, bottom = _neighbours(y, height, live, CLAMP)
    column, dx, left, right = _neighbours(x, width, live, CLAMP)
    corner = planes + line * y_step + column * x_step
    upper = (1 - dx) * tl.load(corner, top & left, 0).to(tl.float32)
    upper += dx * tl.load(corner + x_step, top & right, 0).to(tl.float32)
    lower = (1 - dx) * tl.load(corner + y_step, bottom & left, 0).to(tl.float32)
    lower += dx * tl.load(corner + y_step + x_step, bottom & right, 0).to(tl.float32)
    return (1 - dy) * upper + dy * lower


@triton.jit
def _spread(planes, grad, y, x, live, height, width, y_step, x_step, CLAMP: tl.constexpr):
    """Adds a sample's gradient to its four pixels."""
    line, dy, top, bottom = _neighbours(y, height, live, CLAMP)
    column, dx, left, right = _neighbours(x, width, live, CLAMP)
    corner = planes + line * y_step + column * x_step
    upper, lower = (1 - dy) * grad, dy * grad
    tl.atomic_add(corner, (1 - dx) * upper, top & left, sem="relaxed")
    tl.atomic_add(corner + x_step, dx * upper, top & right, sem="relaxed")
    tl.atomic_add(corner + y_step, (1 - dx) * lower, bottom & left, sem="relaxed")
    tl.atomic_add(corner + y_step + x_step, dx * lower, bottom & right, sem="relaxed")
