"""Sums and maxima over a tiled table, in float32."""

import triton
import triton.language as tl

from compat.backends.triton._jit.sparse.conv import _gather
from compat.backends.triton._jit.sparse.geometry import _record


@triton.jit
def _take(
    total,
    values,
    source_marks,
    marks,
    source,
    channel,
    CHANNELS: tl.constexpr,
    LARGEST: tl.constexpr,
):
    found = _gather(values, source, channel, CHANNELS)
    if source_marks is not None:
        found = tl.where(_gather(source_marks, source, channel, CHANNELS) == marks, found, 0.0)
    if LARGEST:
        total = tl.where((found > total) | (found != found), found, total)
    else:
        total += found
    return total


@triton.jit
def pool(
    values,
    source_marks,
    target_marks,
    output,
    table,
    links,
    stride,
    LARGEST: tl.constexpr,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Pool a tile of rows. With marks, a value counts only where its mark equals its target's."""
    ACROSS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    targets, sources, counts, _, chains = _record(table, program // ACROSS, stride, TAPS, ROWS)
    lane, target = tl.arange(0, ROWS), tl.load(targets)
    channel = program % ACROSS * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    marks = total if target_marks is None else _gather(target_marks, target, channel, CHANNELS)
    for step in range(tl.load(counts)):
        source = tl.load(sources + step * ROWS + lane)
        total = _take(total, values, source_marks, marks, source, channel, CHANNELS, LARGEST)
    if links is not None:
        for chain in range(tl.load(counts + 1)):
            later = tl.load(sources + tl.load(chains + chain) * ROWS + lane)
            later = tl.load(links + 2 * later.to(tl.int64), later >= 0, -1)
            while tl.max(later, 0) >= 0:
                total = _take(total, values, source_marks, marks, later, channel, CHANNELS, LARGEST)
                later = tl.load(links + 2 * later.to(tl.int64), later >= 0, -1)
    address = output + target.to(tl.int64)[:, None] * CHANNELS + channel[None, :]
    tl.store(address, total, (target >= 0)[:, None] & (channel < CHANNELS)[None, :])
