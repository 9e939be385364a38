from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8.formats import BLOCK, FP8_FORMATS, has_blocks, is_transposed
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import cannot_read

# Long runs, since every program ends in an atomic on one address.
_RUN = 8192
# A square tile reads a transposed matrix as densely as a plain one.
_SIDE = 64


def _declines(x: Tensor, *_: Any) -> list[str]:
    return list(cannot_read(x))


def _lies_transposed(x: Tensor) -> bool:
    return x.dim() == 2 and is_transposed(x)


@backend.kernel("fp8_amax", declines=_declines)
def amax(x: Tensor) -> Tensor:
    return _amax(x.T if _lies_transposed(x) else x)


@backend.kernel("fp8_quantize", declines=_declines)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    if not _lies_transposed(x):
        return _quantize(x, scale, fp8)
    data, largest = _quantize(x.T, scale, fp8)
    return data.T, largest


def _new_amax(x: Tensor) -> Tensor:
    return x.new_zeros((), dtype=torch.float32)


def _new_quantized(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=torch.uint8), _new_amax(x)


def _new_blocks(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    data = x.new_empty(x.shape, dtype=torch.uint8)
    return data, data.new_empty(x.shape[0], cdiv(x.shape[1], BLOCK))


def _new_values(data: Tensor, *_: Any) -> Tensor:
    return data.new_empty(data.shape, dtype=torch.float32)


@library_op("triton_fp8_amax", fake=_new_amax)
def _amax(x: Tensor) -> Tensor:
    largest, count = _new_amax(x), x.numel()
    args = x.contiguous(), largest.view(torch.int32), count
    launch("fp8.quantize.amax", cdiv(count, _RUN), *args, _RUN, num_warps=8)
    return largest


@library_op("triton_fp8_quantize", fake=_new_quantized)
def _quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    (data, largest), count = _new_quantized(x), x.numel()
    args = x.contiguous(), _one_number(scale, x), data, largest.view(torch.int32), count
    launch(
        "fp8.quantize.quantize", cdiv(count, _RUN), *args, *FP8_FORMATS[fp8][:3], _RUN, num_warps=8
    )
    return data, largest


@backend.kernel("mxfp8_quantize", declines=_declines)
@library_op("triton_mxfp8_quantize", fake=_new_blocks)
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    data, exponents = _new_blocks(x)
    _over_tiles("fp8.quantize.quantize_blocks", x, data, exponents, round_up, fp8)
    return data, exponents


@backend.kernel("fp8_dequantize", declines=_declines)
@library_op("triton_fp8_dequantize", fake=_new_values)
def dequantize(data: Tensor, scale: Tensor, fp8: torch.dtype) -> Tensor:
    values, blocks = _new_values(data), has_blocks(scale)
    if blocks:
        scale = scale.expand(data.shape[0], cdiv(data.shape[1], BLOCK)).contiguous()
    else:
        scale = _one_number(scale, data)
    _over_tiles("fp8.quantize.dequantize", data, scale, values, blocks, fp8)
    return values


def _one_number(scale: Tensor, beside: Tensor) -> Tensor:
    return scale.reshape(()).to(beside.device)


def _over_tiles(
    kernel: str, matrix: Tensor, second: Tensor, third: Tensor, switch: bool, fp8: torch.dtype
) -> None:
    rows, size = matrix.shape
    args = matrix, second, third, rows, size, *matrix.stride(), switch, *FP8_FORMATS[fp8][:3]
    launch(kernel, cdiv(rows, _SIDE) * cdiv(size, _SIDE), *args, _SIDE, _SIDE, num_warps=8)
