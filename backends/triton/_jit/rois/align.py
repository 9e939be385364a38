"""RoIAlign, on tiles of one RoI's `[bins, channels]`."""

import triton
import triton.language as tl

from compat.backends.triton._jit.bilinear import _add_sample, _spread
from compat.backends.triton._jit.masks import _only_if


@triton.jit
def _number(at, start, step, grid):
    """Return which of a bin's samples lies at `at`."""
    number = tl.floor(tl.div_rn(at - start, step))
    return tl.minimum(tl.where(number > 0, number, 0.0), grid - 1)


@triton.jit
def _side(
    edges, scale, place, pixels, PARTS: tl.constexpr, RATIO: tl.constexpr, ALIGNED: tl.constexpr
):
    """Return on one axis each bin's start and size, and its samples: all, skipped and taken."""
    zeros = tl.zeros(place.shape, tl.float32)
    shift = 0.5 if ALIGNED else 0.0
    low = tl.load(edges) * scale - shift
    length = tl.load(edges + 2) * scale - shift - low + zeros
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


@triton.jit(
    do_not_specialize=["image_step", "box_step", "batch", "height", "width"],
    do_not_specialize_on_alignment=["images", "boxes"],
)
def pool(
    images,
    boxes,
    maps,
    pooled,
    grad_maps,
    fault,
    image_step,
    box_step,
    batch,
    height,
    width,
    scale,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RATIO: tl.constexpr,
    LARGEST: tl.constexpr,
    ALIGNED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    BINS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `pooled`; or, given `grad_maps` in the maps' layout, spread `pooled` as a gradient.

    Both directions walk the same samples, so that they agree on the largest.
    """
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    TILES: tl.constexpr = (ROWS * COLUMNS + BINS - 1) // BINS
    STEP: tl.constexpr = CHANNELS if CHANNELS_LAST else 1
    program = tl.program_id(0)
    roi = (program // BLOCKS // TILES).to(tl.int64)
    if CHANNELS_LAST:
        cell, channel = tl.arange(0, BINS)[:, None], tl.arange(0, BLOCK)[None, :]
    else:
        # Neighbouring threads must take neighbouring bins, which only a flat tile makes sure of.
        cell, channel = tl.arange(0, BINS * BLOCK) % BINS, tl.arange(0, BINS * BLOCK) // BINS
    cell += program // BLOCKS % TILES * BINS
    channel += program % BLOCKS * BLOCK
    has_cell, has_channel = cell < ROWS * COLUMNS, channel < CHANNELS
    own = pooled + (roi * CHANNELS + channel) * (ROWS * COLUMNS) + cell
    box = boxes + roi * box_step
    top, tall, y_grid, y_skipped, y_taken = _side(
        box + 1, scale, cell // COLUMNS, height, ROWS, RATIO, ALIGNED
    )
    left, wide, x_grid, x_skipped, x_taken = _side(
        box, scale, cell % COLUMNS, width, COLUMNS, RATIO, ALIGNED
    )
    share = 1 / (y_grid * x_grid)

    image = tl.load(images + roi * image_step).to(tl.float64)
    image = tl.where((image >= 0) & (image < batch), image, -1).to(tl.int64)
    has_image = image >= 0
    exists = _only_if(has_image, has_cell)
    if CHANNELS_LAST:
        plane = image * height * width * CHANNELS + channel
    else:
        plane = (image * CHANNELS + channel) * height * width
    if grad_maps is not None:
        grad = tl.load(own, has_cell & has_channel, 0).to(tl.float32)

    zeros = tl.zeros(own.shape, tl.float32)
    result, best_y, best_x = zeros, zeros, zeros
    lines, columns = tl.max(y_taken), tl.max(x_taken)
    i = 0
    while i < lines:
        y = top + tl.div_rn((y_skipped + i + 0.5) * tall, y_grid)
        j = 0
        while j < columns:
            x = left + tl.div_rn((x_skipped + j + 0.5) * wide, x_grid)
            live = exists & (i < y_taken) & (j < x_taken)
            if LARGEST:
                value = _add_sample(
                    zeros, maps + plane, 1.0, y, x, live, has_channel, height, width, STEP, True
                )
                first_nan = (value != value) & (result == result)
                wins = live & ((value > result) | first_nan | (i + j == 0))
                result = tl.where(wins, value, result)
                best_y, best_x = tl.where(wins, y, best_y), tl.where(wins, x, best_x)
            elif grad_maps is None:
                result = _add_sample(
                    result, maps + plane, share, y, x, live, has_channel, height, width, STEP, True
                )
            else:
                part = share * grad
                _spread(grad_maps + plane, part, y, x, live, has_channel, height, width, STEP, True)
            j += 1
        i += 1
    if grad_maps is None:
        tl.store(own, tl.where(has_image, result, float("nan")), has_cell & has_channel)
        tl.store(fault, 1, image < 0)
    elif LARGEST:
        sums = grad_maps + plane
        _spread(sums, grad, best_y, best_x, exists, has_channel, height, width, STEP, True)
