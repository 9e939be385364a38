"""Reads points' features at one index for each target, or weighs those at three.

A program takes `ROWS` targets and `BLOCK` channels. A target with a stray index reads nothing.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.masks import _only_if


@triton.jit
def _tile(targets, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """Return the program's sample, its targets and its first channel."""
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    program, tiles = tl.program_id(0), tl.cdiv(targets, ROWS)
    target = (program % tiles).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first_channel = (program // tiles % BLOCKS).to(tl.int64) * BLOCK
    return (program // tiles // BLOCKS).to(tl.int64), target, first_channel


@triton.jit
def _index(indices, sound, points):
    """Return an index for each target, and `sound` without the targets where it is stray."""
    index = tl.load(indices, sound, 0).to(tl.int64)
    return index, sound & (index >= 0) & (index < points)


@triton.jit(do_not_specialize=["points", "sample_step", "channel_step"])
def forward(
    features,
    indices,
    weight,
    output,
    fault,
    points,
    targets,
    sample_step,
    channel_step,
    point_step,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `output` with the features at the indices, and set `fault` if an index is stray."""
    sample, target, first_channel = _tile(targets, CHANNELS, ROWS, BLOCK)
    exists, place = target < targets, sample * targets + target
    if weight is None:
        first, sound = _index(indices + place, exists, points)
    else:
        first, sound = _index(indices + 3 * place, exists, points)
        second, sound = _index(indices + 3 * place + 1, sound, points)
        third, sound = _index(indices + 3 * place + 2, sound, points)
        first_share = tl.load(weight + 3 * place, exists, 0).to(tl.float32)
        second_share = tl.load(weight + 3 * place + 1, exists, 0).to(tl.float32)
        third_share = tl.load(weight + 3 * place + 2, exists, 0).to(tl.float32)
    for step in tl.static_range(BLOCK):
        channel = first_channel + step
        plane = features + sample * sample_step + channel * channel_step
        wanted = _only_if(channel < CHANNELS, sound)
        result = tl.load(plane + first * point_step, wanted, 0).to(tl.float32)
        if weight is not None:
            result *= first_share
            result += second_share * tl.load(plane + second * point_step, wanted, 0).to(tl.float32)
            result += third_share * tl.load(plane + third * point_step, wanted, 0).to(tl.float32)
        own = output + (sample * CHANNELS + channel) * targets + target
        tl.store(own, tl.where(sound, result, float("nan")), _only_if(channel < CHANNELS, exists))
    tl.store(fault + tl.zeros_like(target), 1, exists & (sound == 0))


@triton.jit(do_not_specialize=["points"])
def backward(
    grad_output,
    indices,
    weight,
    grad_features,
    points,
    targets,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Add to `grad_features`, which has its channels last so that atomics add whole vectors."""
    TAPS: tl.constexpr = 1 if weight is None else 3
    sample, row, first_channel = _tile(targets, CHANNELS, ROWS, BLOCK)
    target, channel = row[:, None], first_channel + tl.arange(0, BLOCK)[None, :]
    exists, has_channel = target < targets, channel < CHANNELS
    own = grad_output + (sample * CHANNELS + channel) * targets + target
    grad = tl.load(own, exists & has_channel, 0).to(tl.float32)
    place, sound = (sample * targets + target) * TAPS, exists
    for tap in tl.static_range(TAPS):
        _, sound = _index(indices + place + tap, sound, points)
    for tap in tl.static_range(TAPS):
        index = tl.load(indices + place + tap, exists, 0)
        part = grad
        if weight is not None:
            part = grad * tl.load(weight + place + tap, exists, 0).to(tl.float32)
        sums = grad_features + (sample * points + index) * CHANNELS + channel
        tl.atomic_add(sums, part, sound & has_channel, sem="relaxed")
