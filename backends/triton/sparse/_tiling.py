"""Cuts up sparse convolution's work. Its splits and runs ignore the GPU, so all GPUs sum alike."""

import math
from functools import cache
from typing import NamedTuple

from torch import Tensor

from compat.backends.triton._launch import block_for, cdiv, tile_rows

_PROGRAMS_TO_FILL_A_GPU = 256


class Blocks(NamedTuple):
    """A program's blocks of channels and its launch options, which tuning may change."""

    ins: int
    outs: int
    warps: int
    stages: int


class ForwardTiling(NamedTuple):
    """A convolution's choices of blocks, and the splits of its taps."""

    choices: tuple[Blocks, ...]
    splits: int


class WeightTiling(NamedTuple):
    """A weight gradient's choices of blocks, its block of pairs, and its runs of pairs."""

    choices: tuple[Blocks, ...]
    pairs: int
    runs: int


def work_of_a_pair(weight: Tensor, precision: str) -> int:
    """Return the time that one pair of rows takes, in 16-bit multiply-adds on tensor cores."""
    slowness_of_float32 = 2 if precision == "tf32" else 16
    slowness = 1 if weight.element_size() == 2 else slowness_of_float32
    return max(weight.shape[0], 16) * max(weight.shape[-1], 16) * slowness


def forward_tiling(tiles: int, tile: int, weight: Tensor) -> ForwardTiling:
    """Return how to cut a convolution whose table has `tiles` tiles of `tile` rows."""
    outs, taps, ins = weight.shape
    short = weight.element_size() == 2
    block_in = block_for(ins, 64 if short else 16, 16)
    block_out = block_for(outs, 128 if short else 64, 16)
    programs, turns = tiles * cdiv(outs, block_out), taps * cdiv(ins, block_in)
    splits = max(min(_PROGRAMS_TO_FILL_A_GPU // max(programs, 1), turns // 32, taps), 1)
    warps = 8 if tile * block_out > 4096 else 4
    return ForwardTiling(_choices(ins, outs, block_in, block_out, warps), splits)


def weight_tiling(most_pairs: int, features: Tensor, grad: Tensor) -> WeightTiling:
    """Return how to cut a weight's gradient, which sums up to `most_pairs` pairs."""
    ins, outs = features.shape[1], grad.shape[1]
    short = features.element_size() == 2
    block_in, block_out = (block_for(size, 128 if short else 64, 16) for size in (ins, outs))
    blocks = cdiv(ins, block_in) * cdiv(outs, block_out)
    runs = max(min(2 * _PROGRAMS_TO_FILL_A_GPU // blocks, most_pairs // 4096), 1)
    warps = 8 if block_in * block_out > 4096 else 4
    choices = _choices(ins, outs, block_in, block_out, warps)
    return WeightTiling(choices, tile_rows(64 if short else 16), runs)


@cache
def _choices(ins: int, outs: int, block_in: int, block_out: int, warps: int) -> tuple[Blocks, ...]:
    """Return the usual blocks, and then a few lighter ones, of which more fit a multiprocessor."""
    usual = Blocks(block_in, block_out, warps, stages=5)
    choices = [
        usual,
        usual._replace(stages=3),
        usual._replace(warps=warps // 2),
        usual._replace(outs=max(block_out // 2, 16), warps=4),
        usual._replace(ins=_unpadded(ins, block_in), outs=_unpadded(outs, block_out)),
    ]
    return tuple(dict.fromkeys(choices))


def _unpadded(channels: int, block: int) -> int:
    """Return the largest part of a block that leaves under 16 channels idle, as 32 is for 96."""
    return math.gcd(cdiv(channels, 16) * 16, block)
