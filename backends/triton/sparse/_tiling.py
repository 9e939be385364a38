"""Cuts up sparse convolution's work. The rules ignore the GPU, so all GPUs sum alike."""

from typing import NamedTuple

from torch import Tensor

from compat.backends.triton._launch import block_for, cdiv, tile_rows

_PROGRAMS_TO_FILL_A_GPU = 256


class ForwardTiling(NamedTuple):
    """A convolution's blocks of channels, the splits of its taps, and its launch options."""

    block_in: int
    block_out: int
    splits: int
    warps: int
    stages: int


class WeightTiling(NamedTuple):
    """A weight gradient's blocks of channels and pairs, its runs of pairs, and launch options."""

    block_in: int
    block_out: int
    pairs: int
    runs: int
    warps: int
    stages: int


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
    return ForwardTiling(block_in, block_out, splits, 8 if tile * block_out > 4096 else 4, 5)


def weight_tiling(most_pairs: int, weight: Tensor) -> WeightTiling:
    """Return how to cut a weight's gradient, which sums up to `most_pairs` pairs."""
    outs, _, ins = weight.shape
    short = weight.element_size() == 2
    block_in, block_out = (block_for(size, 128 if short else 64, 16) for size in (ins, outs))
    blocks = cdiv(ins, block_in) * cdiv(outs, block_out)
    runs = max(min(2 * _PROGRAMS_TO_FILL_A_GPU // blocks, most_pairs // 4096), 1)
    warps = 8 if block_in * block_out > 4096 else 4
    return WeightTiling(block_in, block_out, tile_rows(64 if short else 16), runs, warps, 5)
