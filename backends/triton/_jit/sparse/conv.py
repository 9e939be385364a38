"""Sparse convolution as matrix products that gather their rows straight from the features."""

import triton
import triton.language as tl

from compat.backends.triton._jit.masks import _only_if
from compat.backends.triton._jit.sparse.geometry import _record


@triton.jit
def _gather(matrix, row, channel, CHANNELS: tl.constexpr):
    """Return these rows and channels of `matrix`, with zeros for row -1."""
    address = matrix + row.to(tl.int64)[:, None] * CHANNELS + channel[None, :]
    return tl.load(address, (row >= 0)[:, None] & (channel < CHANNELS)[None, :], 0)


@triton.jit
def _add_product(
    total,
    features,
    source,
    columns,
    wanted,
    in_stride,
    part,
    IN: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    PRECISION: tl.constexpr,
):
    channel = part * BLOCK_IN + tl.arange(0, BLOCK_IN)
    address = columns + channel.to(tl.int64)[:, None] * in_stride
    weights = tl.load(address, (channel < IN)[:, None] & wanted, 0)
    return tl.dot(_gather(features, source, channel, IN), weights, total, input_precision=PRECISION)


@triton.jit(do_not_specialize=["rows", "splits"])
def convolve(
    features,
    weight,
    bias,
    output,
    table,
    links,
    rows,
    splits,
    stride,
    out_stride,
    tap_stride,
    in_stride,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Convolve a tile of rows. Each of `splits` programs takes a share, into its own output."""
    PARTS: tl.constexpr = (IN + BLOCK_IN - 1) // BLOCK_IN
    ACROSS: tl.constexpr = (OUT + BLOCK_OUT - 1) // BLOCK_OUT
    # Sorting leaves the tiles with most taps towards the end, and they should start first.
    program = (tl.num_programs(0) - 1 - tl.program_id(0)) // splits
    split = tl.program_id(0) % splits
    targets, sources, counts, taps, chains = _record(table, program // ACROSS, stride, TAPS, ROWS)
    lane = tl.arange(0, ROWS)
    out = (program % ACROSS * BLOCK_OUT + tl.arange(0, BLOCK_OUT))[None, :]
    columns = weight + out.to(tl.int64) * out_stride
    total = tl.zeros((ROWS, BLOCK_OUT), tl.float32)
    # One flat loop with no branch, which the compiler can pipeline.
    steps = tl.load(counts)
    for turn in range(steps * split // splits * PARTS, steps * (split + 1) // splits * PARTS):
        source = tl.load(sources + turn // PARTS * ROWS + lane)
        of_tap = columns + tl.load(taps + turn // PARTS).to(tl.int64) * tap_stride
        total = _add_product(
            total,
            features,
            source,
            of_tap,
            out < OUT,
            in_stride,
            turn % PARTS,
            IN,
            BLOCK_IN,
            PRECISION,
        )
    if links is not None:
        # Only repeated sites come here. Adding their rows first would round them once more.
        for chain in range(split, tl.load(counts + 1) * PARTS, splits):
            step = tl.load(chains + chain // PARTS)
            of_step = columns + tl.load(taps + step).to(tl.int64) * tap_stride
            later = tl.load(sources + step * ROWS + lane)
            later = tl.load(links + 2 * later.to(tl.int64), later >= 0, -1)
            while tl.max(later, 0) >= 0:
                total = _add_product(
                    total,
                    features,
                    later,
                    of_step,
                    out < OUT,
                    in_stride,
                    chain % PARTS,
                    IN,
                    BLOCK_IN,
                    PRECISION,
                )
                later = tl.load(links + 2 * later.to(tl.int64), later >= 0, -1)
    if bias is not None:
        total += tl.load(bias + out, _only_if(split == 0, out < OUT), 0).to(tl.float32)
    target = tl.load(targets).to(tl.int64)[:, None]
    address = output + (split.to(tl.int64) * rows + target) * OUT + out
    tl.store(address, total, (target >= 0) & (out < OUT))


@triton.jit
def _run_length(starts, runs, TAPS: tl.constexpr):
    """Return the length of the equal runs into which the list of pairs is cut.

    It is cut again where a tap ends, and run `r` of tap `t` has slot `r + t`. So programs get equal
    work however the taps differ, the cuts depend on the input alone, and the host need not know
    the counts.
    """
    return tl.load(starts + TAPS) // runs + 1


@triton.jit(do_not_specialize=["runs", "source_side"])
def weight_parts(
    features,
    grad,
    pairs,
    starts,
    parts,
    runs,
    source_side,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    ALL_TAPS: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Fill `parts` with each slot's share of the weight's gradient."""
    ACROSS: tl.constexpr = (IN + BLOCK_IN - 1) // BLOCK_IN
    DOWN: tl.constexpr = (OUT + BLOCK_OUT - 1) // BLOCK_OUT
    program = tl.program_id(0)
    channel = program % ACROSS * BLOCK_IN + tl.arange(0, BLOCK_IN)
    out = program // ACROSS % DOWN * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    slot = (program // (ACROSS * DOWN)).to(tl.int64)
    length = _run_length(starts, runs, TAPS)
    every = tl.arange(0, ALL_TAPS)
    first_slots = tl.load(starts + every, every < TAPS, 0) // length + every
    tap = tl.sum(((every < TAPS) & (first_slots <= slot)).to(tl.int32), 0) - 1
    begin = tl.maximum(tl.load(starts + tap), (slot - tap) * length)
    end = tl.minimum(tl.load(starts + tap + 1), (slot - tap + 1) * length)
    total = tl.zeros((BLOCK_OUT, BLOCK_IN), tl.float32)
    for turn in range(((tl.maximum(end - begin, 0) + PAIRS - 1) // PAIRS).to(tl.int32)):
        pair = begin + tl.cast(turn, tl.int64) * PAIRS + tl.arange(0, PAIRS)
        live = pair < end
        # Triton 3.2 cannot pipeline these loads if they fill in the -1 themselves.
        source = tl.where(live, tl.load(pairs + 2 * pair + source_side, live), -1)
        target = tl.where(live, tl.load(pairs + 2 * pair + 1 - source_side, live), -1)
        left, right = _gather(grad, target, out, OUT), _gather(features, source, channel, IN)
        total = tl.dot(tl.trans(left), right, total, input_precision=PRECISION)
    address = parts + (slot * OUT + out[:, None]) * IN + channel[None, :]
    tl.store(address, total, (out < OUT)[:, None] & (channel < IN)[None, :])


@triton.jit(do_not_specialize=["runs"])
def add_weight_parts(
    parts,
    starts,
    grad_weight,
    runs,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Add each tap's slots in their order, into `[out, taps, in]`."""
    tap = tl.program_id(0) % TAPS
    place = (tl.program_id(0) // TAPS).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    length = _run_length(starts, runs, TAPS)
    slot = tl.load(starts + tap) // length + tap
    last = tl.load(starts + tap + 1) // length + tap
    total = tl.zeros((BLOCK,), tl.float32)
    while slot <= last:
        total += tl.load(parts + slot * (OUT * IN) + place, place < OUT * IN, 0)
        slot += 1
    tl.store(grad_weight + (place // IN * TAPS + tap) * IN + place % IN, total, place < OUT * IN)
