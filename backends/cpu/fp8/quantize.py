"""A transposed matrix is worked on as it lies in memory, with its blocks down the columns."""

from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import (
    BLOCK,
    FP8_FORMATS,
    has_blocks,
    is_transposed,
)
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


def _fake_amax(x: Tensor) -> Tensor:
    return x.new_empty((), dtype=torch.float32)


def _fake_quantize(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.uint8), _fake_amax(x)


def _fake_blocks(x: Tensor, down_columns: bool, *_: Any) -> tuple[Tensor, Tensor]:
    shape, axis = list(x.shape), 0 if down_columns else 1
    shape[axis] = (shape[axis] + BLOCK - 1) // BLOCK
    return x.new_empty(x.shape, dtype=torch.uint8), x.new_empty(shape, dtype=torch.uint8)


@backend.kernel("fp8_amax")
@library_op("fp8_amax", fake=_fake_amax)
def amax(x: Tensor) -> Tensor:
    return native().fp8_amax(x.contiguous())


@backend.kernel("fp8_quantize")
@library_op("fp8_quantize", fake=_fake_quantize)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    return native().fp8_quantize(x.contiguous(), scale, FP8_FORMATS[fp8].fraction_bits)


@backend.kernel("mxfp8_quantize")
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    if not is_transposed(x):
        return _quantize_blocks(x, False, fp8, round_up)
    data, exponents = _quantize_blocks(x.T, True, fp8, round_up)
    return data.T, exponents.T


@backend.kernel("fp8_dequantize")
def dequantize(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    values = decoded(data, scale, fp8)
    return values if has_blocks(scale) else values.div_(scale)


def decoded(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    if is_transposed(data):
        return _decode(data.T, scale.T if has_blocks(scale) else None, True, fp8).T
    return _decode(data, scale if has_blocks(scale) else None, False, fp8)


@library_op("mxfp8_quantize", fake=_fake_blocks)
def _quantize_blocks(
    x: Tensor, down_columns: bool, fp8: torch.dtype, round_up: bool
) -> tuple[Tensor, Tensor]:
    bits = FP8_FORMATS[fp8].fraction_bits
    return native().mxfp8_quantize(x.contiguous(), down_columns, bits, round_up)


@library_op("fp8_decode", fake=lambda data, *_: data.new_empty(data.shape, dtype=torch.float32))
def _decode(data: Tensor, exponents: Tensor | None, down_columns: bool, fp8: torch.dtype) -> Tensor:
    bits = FP8_FORMATS[fp8].fraction_bits
    return native().fp8_decode(*dense(data, exponents), down_columns, bits)
