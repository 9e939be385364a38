"""Encodes and decodes FP8 bytes in float32 and int32, for devices without FP8 dtypes."""

import math

import torch
from torch import Tensor

from compat.backends._shared.fp8.formats import BLOCK, FP8_FORMATS, TILE, has_blocks

EXPONENT_STEP = 1 << 23  # One step of a float32's exponent, in its bits.


def encode(values: Tensor, fp8: torch.dtype) -> Tensor:
    """Return the FP8 bytes of float32 `values`, clamped and rounded to nearest even."""
    fraction_bits, least, _, largest = FP8_FORMATS[fp8]
    size = values.abs().nan_to_num_().clamp_(max=largest)
    biased = (size.view(torch.int32) // EXPONENT_STEP).clamp_(min=127 + least)
    steps_in_one = (254 + fraction_bits - biased).mul_(EXPONENT_STEP).view(torch.float32)
    steps = size.mul_(steps_in_one).round_().int()
    code = steps.add_(biased.sub_(127 + least), alpha=1 << fraction_bits).byte()
    signed = torch.where(values.view(torch.int32) < 0, code + 128, code)
    return signed.masked_fill_(values.isnan(), 127)


def decode(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    """Return the float32 values of FP8 bytes. It applies no scale of a whole matrix."""
    fraction_bits, least, _, largest = FP8_FORMATS[fp8]
    codes = torch.arange(256, dtype=torch.int32, device=data.device)
    level = (codes % 128 // 2**fraction_bits - 1).clamp(min=0)
    steps = codes % 128 - level * 2**fraction_bits
    sizes = steps * power_of_two(127 + least + level - fraction_bits)
    table = torch.where(sizes > largest, math.nan, torch.where(codes < 128, sizes, -sizes))
    values = table.index_select(0, data.flatten().int()).view(data.shape)
    if scale.dim() < 2:
        return values
    size, factors = (BLOCK, power_of_two(scale.int())) if has_blocks(scale) else (TILE, scale)
    scaled = in_blocks(values, size) * factors[..., None]
    return scaled.flatten(1)[:, : data.shape[1]]


def in_blocks(x: Tensor, size: int = BLOCK) -> Tensor:
    """Return a matrix as `[rows, blocks, size]`, with zeros to fill each row's last block."""
    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % size))
    return padded.reshape(len(x), padded.shape[1] // size, size)


def power_of_two(biased: Tensor) -> Tensor:
    """Return `2 ** (biased - 127)` in float32 for int32 exponents, and NaN for 255."""
    bits = torch.where(biased == 0, EXPONENT_STEP // 2, biased * EXPONENT_STEP)
    return torch.where(biased == 255, math.nan, bits.view(torch.float32))
