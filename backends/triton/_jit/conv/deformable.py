"""The sampling of a deformable convolution, on tiles of `[sites, channels]`.

A program takes one tap of one deform group at neighbouring sites of an image. Maps have their
channels last, and offsets and masks are dense within an image. Columns are `[images, sites, groups,
taps, a group's channels]`. `DEPTH` is the channels of a deform group, and `GROUP_DEPTH` of a group.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.bilinear import _neighbours


@triton.jit
def _unmoved(site, tap, STRIDE: tl.constexpr, PADDING: tl.constexpr, DILATION: tl.constexpr):
    """Return on one axis the pixel that a plain convolution would read."""
    return (site.to(tl.int64) * STRIDE + tap.to(tl.int64) * DILATION - PADDING).to(tl.float32)


@triton.jit(
    do_not_specialize=["height", "width", "sites", "sites_across", "offset_step", "mask_step"],
    do_not_specialize_on_alignment=["offset", "mask", "grad_offset", "grad_mask"],
)
def sample(
    maps,
    offset,
    mask,
    columns,
    grad_columns,
    grad_maps,
    grad_offset,
    grad_mask,
    height,
    width,
    sites,
    sites_across,
    offset_step,
    mask_step,
    TAPS_DOWN: tl.constexpr,
    TAPS_ACROSS: tl.constexpr,
    Y_STRIDE: tl.constexpr,
    X_STRIDE: tl.constexpr,
    Y_PADDING: tl.constexpr,
    X_PADDING: tl.constexpr,
    Y_DILATION: tl.constexpr,
    X_DILATION: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP_DEPTH: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `columns`, if given. Given `grad_columns`, find the gradients in the same pass."""
    TAPS: tl.constexpr = TAPS_DOWN * TAPS_ACROSS
    POINTS: tl.constexpr = CHANNELS // DEPTH * TAPS
    program, tiles = tl.program_id(0), tl.cdiv(sites, ROWS)
    image, point = (program // POINTS // tiles).to(tl.int64), program % POINTS
    site = program // POINTS % tiles * ROWS + tl.arange(0, ROWS)[:, None]
    tap, exists = point % TAPS, site < sites
    plane = point.to(tl.int64) * sites

    moves = offset + image * offset_step + 2 * plane + site
    y = _unmoved(site // sites_across, tap // TAPS_ACROSS, Y_STRIDE, Y_PADDING, Y_DILATION)
    x = _unmoved(site % sites_across, tap % TAPS_ACROSS, X_STRIDE, X_PADDING, X_DILATION)
    y += tl.load(moves, exists, 0).to(tl.float32)
    x += tl.load(moves + sites, exists, 0).to(tl.float32)
    scale = 1.0
    if mask is not None:
        scale = tl.load(mask + image * mask_step + plane + site, exists, 0).to(tl.float32)
    line, dy, top, bottom = _neighbours(y, height, exists, False)
    column, dx, left, right = _neighbours(x, width, exists, False)

    grad_scale = tl.zeros((ROWS, 1), tl.float32)
    grad_y, grad_x = grad_scale, grad_scale
    for block in range((DEPTH + BLOCK - 1) // BLOCK):
        within = block * BLOCK + tl.arange(0, BLOCK)[None, :]
        channel, has_channel = point // TAPS * DEPTH + within, within < DEPTH
        own = (image * sites + site) * (TAPS * CHANNELS) + tap * GROUP_DEPTH + channel
        if GROUP_DEPTH < CHANNELS:
            own += channel // GROUP_DEPTH * ((TAPS - 1) * GROUP_DEPTH)
        if grad_columns is not None:
            grad = tl.load(grad_columns + own, exists & has_channel, 0).to(tl.float32)
        value = tl.zeros((ROWS, BLOCK), tl.float32)
        for i in tl.static_range(2):
            for j in tl.static_range(2):
                inside = (bottom if i else top) & (right if j else left)
                part_y, part_x = dy if i else 1 - dy, dx if j else 1 - dx
                share = part_y * part_x * scale
                place = ((image * height + line + i) * width + column + j) * CHANNELS + channel
                found = tl.load(maps + place, inside & has_channel, 0).to(tl.float32)
                value += share * found
                if grad_maps is not None:
                    tl.atomic_add(
                        grad_maps + place, share * grad, inside & has_channel, sem="relaxed"
                    )
                if grad_columns is not None:
                    match = tl.where(inside, tl.sum(found * grad, 1)[:, None], 0.0)
                    grad_scale += part_y * part_x * match
                    grad_y += (part_x if i else -part_x) * match
                    grad_x += (part_y if j else -part_y) * match
        if columns is not None:
            tl.store(columns + own, value, exists & has_channel)

    if grad_columns is not None:
        plane += image * POINTS * sites
        tl.store(grad_offset + 2 * plane + site, scale * grad_y, exists)
        tl.store(grad_offset + 2 * plane + sites + site, scale * grad_x, exists)
        if mask is not None:
            tl.store(grad_mask + plane + site, grad_scale, exists)
