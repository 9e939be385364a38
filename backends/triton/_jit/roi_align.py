"""RoIAlign, on tiles of one RoI's `[bins, channels]`."""

import triton
import triton.language as tl

from compat.backends.triton._jit.bilinear import _sample, _spread


@triton.jit
def _number(at, start, step, grid):
    """Which of a bin's samples lies at `at`."""
    number = tl.floor(tl.div_rn(at - start, step))
    return tl.minimum(tl.where(number > 0, number, 0.0), grid - 1)


@triton.jit
def _side(edges, place, pixels, PARTS: tl.constexpr, RATIO: tl.constexpr, ALIGNED: tl.constexpr):
    """Along one axis: each bin's start and size, and its samples in all, skipped and taken."""
    zeros = tl.zeros(place.shape, tl.float32)
    low = tl.load(edges)
    length = tl.load(edges + 2) - low + zeros
    if not ALIGNED:
        length = tl.where(length < 1, 1.0, length)
    # The plain division is approximate, which could move a ceiling.
    size = tl.div_rn(length, zeros + PARTS)
    start = low + place * size
    if RATIO > 0:
        grid = zeros + RATIO
        skipped, taken = zeros, grid
    else:
        usable = (size > 0) & (tl.abs(start + size) < float("inf"))
        grid = tl.where(usable, tl.ceil(size), 1.0)
        step = tl.div_rn(size, grid)
        # Samples beyond the map are all 0. Few are taken, so the map bounds the work on a huge RoI.
        skipped = _number(-3.0, start, step, grid)
        taken = _number(pixels + 2.0, start, step, grid) - skipped + 1
        taken = tl.where(usable, tl.minimum(tl.maximum(taken, 1.0), 2.0 * pixels + 14), 1.0)
        start = tl.where(usable, start, float("nan"))
    return start, size, grid, skipped, taken.to(tl.int32)


@triton.jit(do_not_specialize=["height", "width", "image_step", "channel_step", "y_step"])
def pool(
    images,
    boxes,
    maps,
    pooled,
    by_maps,
    height,
    width,
    image_step,
    channel_step,
    y_step,
    x_step,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RATIO: tl.constexpr,
    LARGEST: tl.constexpr,
    ALIGNED: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fills `pooled`; or, given `by_maps` with channels last, spreads `pooled` as a gradient.

    Both directions walk the same samples, so that they agree on the largest.
    """
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    TILES: tl.constexpr = (ROWS * COLUMNS + BINS - 1) // BINS
    program = tl.program_id(0).to(tl.int64)
    roi = program // BLOCKS // TILES
    cell = program // BLOCKS % TILES * BINS + tl.arange(0, BINS)[:, None]
    channel = program % BLOCKS * BLOCK + tl.arange(0, BLOCK)[None, :]
    exists = (cell < ROWS * COLUMNS) & (channel < CHANNELS)
    own = pooled + (roi * CHANNELS + channel) * (ROWS * COLUMNS) + cell
    top, tall, y_grid, y_skipped, y_taken = _side(
        boxes + 4 * roi + 1, cell // COLUMNS, height, ROWS, RATIO, ALIGNED
    )
    left, wide, x_grid, x_skipped, x_taken = _side(
        boxes + 4 * roi, cell % COLUMNS, width, COLUMNS, RATIO, ALIGNED
    )
    image = tl.load(images + roi)
    share = 1 / (y_grid * x_grid)
    if maps is not None:
        planes = maps + image * image_step + channel * channel_step
    if by_maps is not None:
        sums = by_maps + image * height * width * CHANNELS + channel
        line_step = width.to(tl.int64) * CHANNELS
        grad = tl.load(own, exists, 0).to(tl.float32)

    result = tl.zeros((BINS, BLOCK), tl.float32)
    best_y, best_x = result, result
    lines, columns = tl.max(y_taken), tl.max(x_taken)
    i = 0
    while i < lines:
        y = top + tl.div_rn((y_skipped + i + 0.5) * tall, y_grid)
        j = 0
        while j < columns:
            x = left + tl.div_rn((x_skipped + j + 0.5) * wide, x_grid)
            live = exists & (i < y_taken) & (j < x_taken)
            if LARGEST:
                value = _sample(planes, y, x, live, height, width, y_step, x_step, True)
                first_nan = (value != value) & (result == result)
                wins = live & ((value > result) | first_nan | (i + j == 0))
                result = tl.where(wins, value, result)
                best_y, best_x = tl.where(wins, y, best_y), tl.where(wins, x, best_x)
            elif by_maps is None:
                result += share * _sample(planes, y, x, live, height, width, y_step, x_step, True)
            else:
                _spread(sums, share * grad, y, x, live, height, width, line_step, CHANNELS, True)
            j += 1
        i += 1
    if by_maps is None:
        tl.store(own, result, exists)
    elif LARGEST:
        _spread(sums, grad, best_y, best_x, exists, height, width, line_step, CHANNELS, True)
