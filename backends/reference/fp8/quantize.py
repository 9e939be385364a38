"""Converts to FP8 and back by float32 and int32 arithmetic, which any device can run.

`compat._ops.fp8.quantize` states each op's contract. A kernel's `x` is never float64.
"""

import math

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.fp8.formats import FP8_FORMATS, unscaled
from compat.backends.reference import backend
from compat.backends.reference.fp8._codes import (
    EXPONENT_STEP,
    decode,
    encode,
    in_blocks,
    power_of_two,
)

_INFINITY = 255 * EXPONENT_STEP


@backend.kernel("fp8_amax")
def amax(x: Tensor) -> Tensor:
    """Return the largest absolute value of `x`, as float32 `[]`."""
    return x.abs().amax().float() if x.numel() else x.new_zeros((), dtype=torch.float32)


@backend.kernel("fp8_quantize")
def quantize(x: Tensor, scale: AtLeastFloat32, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the FP8 bytes of `x * scale`, and the largest absolute value of `x`."""
    return encode(x.float() * scale, fp8), amax(x)


@backend.kernel("mxfp8_quantize")
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    """Return the MXFP8 bytes of `x`, and the biased exponent of each block."""
    size = x.shape[1]
    blocks = in_blocks(x.float())
    largest = blocks.abs().amax(2)
    bits = largest.view(torch.int32).clamp(0, _INFINITY)
    # Both formats end at 1.75 times a power of two, so a larger fraction needs the next exponent.
    carried = bits + (EXPONENT_STEP // 4 - 1) if round_up else bits
    exponent = (carried // EXPONENT_STEP - FP8_FORMATS[fp8].top_exponent).clamp(min=0)
    if round_up:
        exponent = torch.where(largest == math.inf, 254, exponent)
    exponent = torch.where(largest.isnan(), 255, exponent)
    inverse = power_of_two(torch.where(exponent == 255, 255, 254 - exponent))
    return encode((blocks * inverse[..., None]).flatten(1)[:, :size], fp8), exponent.byte()


@backend.kernel("fp8_dequantize")
def dequantize(data: Tensor, scale: AtLeastFloat32, fp8: torch.dtype, scaling: str = "") -> Tensor:
    """Return the float32 values of a `Quantized` matrix, which is given as its three fields.

    `scaling` names the kind of scale, as in `fp8_matmul`.
    """
    return unscaled(decode(data, scale, fp8), scale)
