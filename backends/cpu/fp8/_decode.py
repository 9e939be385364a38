"""Turns FP8 bytes back into float32, for dequantising and for the product."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import FP8_FORMATS, has_blocks, has_tiles, is_transposed
from compat.backends._shared.fp8.quantize import new_values
from compat.backends.cpu._native import dense, native


def decoded(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    """Return the float32 values of `data`, with every scale applied but a whole matrix's."""
    turned = is_transposed(data)
    if turned:
        data, scale = data.T, scale.t()
    scales = scale if has_blocks(scale) else None, scale if has_tiles(scale) else None
    values = _decode(data, *scales, turned, fp8)
    return values.T if turned else values


@library_op("fp8_decode", fake=new_values)
def _decode(
    data: Tensor,
    exponents: Tensor | None,
    inverses: Tensor | None,
    down_columns: bool,
    fp8: torch.dtype,
) -> Tensor:
    bits = FP8_FORMATS[fp8].fraction_bits
    return native().fp8_decode(*dense(data, exponents, inverses), down_columns, bits)
