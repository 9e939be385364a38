"""FP8 by float32 and int32 arithmetic alone, which devices without FP8 dtypes can run."""

import math

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.fp8.formats import BLOCK, FP8_FORMATS, has_blocks
from compat.backends.reference import backend

_UNIT = 1 << 23  # One step of a float32's exponent, in its bits.
_INFINITY = 255 * _UNIT


@backend.kernel("fp8_amax")
def amax(x: Tensor) -> Tensor:
    return x.abs().amax().float() if x.numel() else x.new_zeros((), dtype=torch.float32)


@backend.kernel("fp8_quantize")
def quantize(x: Tensor, scale: AtLeastFloat32, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    return _encode(x.float() * scale, fp8), amax(x)


@backend.kernel("mxfp8_quantize")
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    size = x.shape[1]
    blocks = _in_blocks(x.float())
    largest = blocks.abs().amax(2)
    bits = largest.view(torch.int32).clamp(0, _INFINITY)
    # Both formats end at 1.75 times a power of two, so a larger fraction needs the next exponent.
    carried = bits + (_UNIT // 4 - 1) if round_up else bits
    exponent = (carried // _UNIT - FP8_FORMATS[fp8].top_exponent).clamp(min=0)
    if round_up:
        exponent = torch.where(largest == math.inf, 254, exponent)
    exponent = torch.where(largest.isnan(), 255, exponent)
    inverse = _power_of_two(torch.where(exponent == 255, 255, 254 - exponent))
    return _encode((blocks * inverse[..., None]).flatten(1)[:, :size], fp8), exponent.byte()


@backend.kernel("fp8_dequantize")
def dequantize(data: Tensor, scale: AtLeastFloat32, fp8: torch.dtype) -> Tensor:
    values = decode(data, scale, fp8)
    return values if has_blocks(scale) else values / scale


def _in_blocks(x: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % BLOCK))
    return padded.reshape(len(x), padded.shape[1] // BLOCK, BLOCK)


def _power_of_two(biased: Tensor) -> Tensor:
    bits = torch.where(biased == 0, _UNIT // 2, biased * _UNIT)
    return torch.where(biased == 255, math.nan, bits.view(torch.float32))


def _encode(values: Tensor, fp8: torch.dtype) -> Tensor:
    fraction_bits, least, _, largest = FP8_FORMATS[fp8]
    size = values.abs().nan_to_num_().clamp_(max=largest)
    biased = (size.view(torch.int32) // _UNIT).clamp_(min=127 + least)
    steps_in_one = (254 + fraction_bits - biased).mul_(_UNIT).view(torch.float32)
    steps = size.mul_(steps_in_one).round_().int()
    code = steps.add_(biased.sub_(127 + least), alpha=1 << fraction_bits).byte()
    signed = torch.where(values.view(torch.int32) < 0, code + 128, code)
    return signed.masked_fill_(values.isnan(), 127)


def decode(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    fraction_bits, least, _, largest = FP8_FORMATS[fp8]
    codes = torch.arange(256, dtype=torch.int32, device=data.device)
    level = (codes % 128 // 2**fraction_bits - 1).clamp(min=0)
    steps = codes % 128 - level * 2**fraction_bits
    sizes = steps * _power_of_two(127 + least + level - fraction_bits)
    table = torch.where(sizes > largest, math.nan, torch.where(codes < 128, sizes, -sizes))
    values = table.index_select(0, data.flatten().int()).view(data.shape)
    if not has_blocks(scale):
        return values
    scaled = _in_blocks(values) * _power_of_two(scale.int())[..., None]
    return scaled.flatten(1)[:, : data.shape[1]]
