"""FP8 and MXFP8 quantisation in C++.

A transposed matrix is worked on as it lies in memory, with its blocks down the columns.
"""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8 import quantize as shared
from compat.backends._shared.fp8.formats import FP8_FORMATS, is_transposed, unscaled
from compat.backends.cpu import backend
from compat.backends.cpu._native import native
from compat.backends.cpu.fp8._decode import decoded


@backend.kernel("fp8_amax")
@library_op("fp8_amax", fake=shared.new_amax)
def amax(x: Tensor) -> Tensor:
    return native().fp8_amax(x.contiguous())


@backend.kernel("fp8_quantize")
@library_op("fp8_quantize", fake=shared.new_quantized)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    return native().fp8_quantize(x.contiguous(), scale, FP8_FORMATS[fp8].fraction_bits)


@backend.kernel("mxfp8_quantize")
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    if not is_transposed(x):
        return _quantize_blocks(x, False, fp8, round_up)
    data, exponents = _quantize_blocks(x.T, True, fp8, round_up)
    return data.T, exponents.T


@backend.kernel("fp8_dequantize")
def dequantize(data: Tensor, scale: Tensor, fp8: torch.dtype, scaling: str) -> Tensor:
    return unscaled(decoded(data, scale, fp8), scale)


@library_op("mxfp8_quantize", fake=shared.new_blocks)
def _quantize_blocks(
    x: Tensor, down_columns: bool, fp8: torch.dtype, round_up: bool
) -> tuple[Tensor, Tensor]:
    bits = FP8_FORMATS[fp8].fraction_bits
    return native().mxfp8_quantize(x.contiguous(), down_columns, bits, round_up)
