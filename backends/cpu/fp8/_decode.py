"""Turns FP8 bytes back into float32, for dequantising and for the product."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import FP8_FORMATS, has_blocks, is_transposed
from compat.backends._shared.fp8.quantize import new_values
from compat.backends.cpu._native import dense, native


def decoded(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    """Return the float32 values of `data`, with its blocks' scales applied but not a tensor's."""
    if is_transposed(data):
        return _decode(data.T, scale.T if has_blocks(scale) else None, True, fp8).T
    return _decode(data, scale if has_blocks(scale) else None, False, fp8)


@library_op("fp8_decode", fake=new_values)
def _decode(data: Tensor, exponents: Tensor | None, down_columns: bool, fp8: torch.dtype) -> Tensor:
    bits = FP8_FORMATS[fp8].fraction_bits
    return native().fp8_decode(*dense(data, exponents), down_columns, bits)
