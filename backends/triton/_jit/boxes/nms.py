"""Greedy suppression of the boxes that `order` lists best first, one chunk of them at a time.

`hits[word, place]` has a bit for each of 32 better boxes that would suppress the chunk's box at
`place`. Its first `earlier` words stand for the boxes that earlier chunks kept, and the others for
the chunk's own. An `OFFSET` of `None` means that the boxes are rotated.
"""

import triton
import triton.language as tl

from compat.backends.triton._jit.boxes.iou import _upright_overlap
from compat.backends.triton._jit.boxes.iou_rotated import _may_meet, _pair_overlap


@triton.jit
def _lowest_bit(bits):
    """Return the lowest set bit alone, and its position, which is the exponent of its float."""
    lowest = bits & -bits
    exponent = (lowest.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 0xFF
    return lowest, exponent - 127


@triton.jit
def _hit_bits(boxes, labels, leaders, present, row, live, rivals, threshold, OFFSET: tl.constexpr):
    """Return for each box `row` which of its first `rivals` among 32 `leaders` suppress it."""
    bit = tl.arange(0, 32)[:, None]
    leads = bit < present
    leader = tl.load(leaders + bit, leads, 0)
    if OFFSET is None:
        hit = _may_meet(boxes, leader, leads, row[None, :], live[None, :]) | (threshold < 0)
    else:
        pair = _upright_overlap(
            boxes, leader, leads, boxes, row[None, :], live[None, :], "iou", OFFSET
        )
        hit = pair > threshold
    hit &= leads & live[None, :] & (bit < rivals[None, :])
    if labels is not None:
        hit &= tl.load(labels + leader, leads, 0) == tl.load(labels + row, live, 0)[None, :]
    bits = tl.sum(hit.to(tl.int32) << bit, 0)
    if OFFSET is None:
        # Clipping is dear and few pairs are near, so each box goes through its own near leaders.
        untried = bits
        while tl.max((untried != 0).to(tl.int32)) > 0:
            tries = untried != 0
            lowest, position = _lowest_bit(untried)
            near = tl.load(leaders + position, tries, 0)
            iou = _pair_overlap(boxes, near, tries, boxes, row, tries, "iou")
            bits ^= tl.where(iou > threshold, 0, lowest)
            untried ^= lowest
    return bits


@triton.jit(do_not_specialize=["start", "size", "earlier"])
def find_hits(
    boxes,
    labels,
    order,
    kept,
    kept_count,
    hits,
    start,
    size,
    stride,
    earlier,
    threshold,
    OFFSET: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Fill one word of `hits` in each program, for a tile of the `size` boxes from `start`."""
    tiles = tl.cdiv(size, ROWS)
    word, first_place = tl.program_id(0) // tiles, tl.program_id(0) % tiles * ROWS
    place = first_place + tl.arange(0, ROWS)
    live = place < size
    row = tl.load(order + start + place, live, 0)
    if word < earlier:
        # All of these stay, so one word may stand for many.
        leaders, at, end, step = kept, word * 32, tl.load(kept_count), earlier * 32
        better = tl.zeros_like(place) + end
    else:
        leaders, at, step = order + start, (word - earlier) * 32, size
        end, better = tl.minimum(first_place + ROWS, size), place
    if word < earlier or at < end:
        bits = tl.zeros((ROWS,), tl.int32)
        while at < end:
            bits |= _hit_bits(
                boxes, labels, leaders + at, end - at, row, live, better - at, threshold, OFFSET
            )
            at += step
        tl.store(hits + word * stride + place, bits, live)


@triton.jit
def _is_hit(hits, words):
    return tl.max(((hits & words[:, None]) != 0).to(tl.int32), 0) != 0


@triton.jit
def _as_words(flags, WORDS: tl.constexpr):
    return tl.sum(tl.reshape(flags.to(tl.int32), (WORDS, 32)) << tl.arange(0, 32)[None, :], 1)


@triton.jit(do_not_specialize=["start", "size", "earlier"])
def settle(
    hits, kept_words, order, kept, kept_count, start, size, stride, earlier, WORDS: tl.constexpr
):
    """Append the chunk's survivors to `kept` in one program, 32 times `WORDS` boxes at a time."""
    total = tl.where(start > 0, tl.load(kept_count), 0)
    for first_place in range(0, size, 32 * WORDS):
        place = first_place + tl.arange(0, 32 * WORDS)
        # Whole rows load as vectors. What lies beyond `size` was never written, and is never used.
        in_table = (place < stride)[None, :]
        own_words = earlier + first_place // 32
        struck = tl.zeros((WORDS, 32 * WORDS), tl.int32)
        for first_word in range(0, own_words, WORDS):
            word = first_word + tl.arange(0, WORDS)[:, None]
            stayed = tl.load(kept_words + word, (word >= earlier) & (word < own_words), -1)
            table = tl.load(hits + word * stride + place[None, :], in_table & (word < own_words), 0)
            struck |= table & stayed
        free = (place < size) & (tl.max((struck != 0).to(tl.int32), 0) == 0)

        word = own_words + tl.arange(0, WORDS)
        first_leader = (word - earlier)[:, None] * 32
        among = tl.load(
            hits + word[:, None] * stride + place[None, :], in_table & (first_leader < size), 0
        )
        among = tl.where(first_leader < place[None, :], among, 0)
        # A box stays unless one that stays hits it. Each round settles at least one more box.
        stays, words, changed = free, _as_words(free, WORDS), 1
        while changed > 0:
            stays = free & ~_is_hit(among, words)
            before, words = words, _as_words(stays, WORDS)
            changed = tl.max((words != before).to(tl.int32))

        tl.store(kept_words + word, words)
        slot = total + tl.cumsum(stays.to(tl.int32), 0) - 1
        tl.store(kept + slot, tl.load(order + start + place, stays, 0), stays)
        total += tl.sum(stays.to(tl.int32))
        tl.debug_barrier()  # Other threads read these words next.
    tl.store(kept_count, total)
