"""FP8 and MXFP8 quantisation, each in one launch."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.fp8 import quantize as shared
from compat.backends._shared.fp8.formats import BLOCK, FP8_FORMATS, TILE, has_blocks, is_transposed
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import cannot_run

# Long runs, since every program ends in an atomic on one address.
_RUN = 8192
# A square tile reads a transposed matrix as densely as a plain one.
_SIDE = 64


def _lies_transposed(x: Tensor) -> bool:
    return x.dim() == 2 and is_transposed(x)


@backend.kernel("fp8_amax", declines=cannot_run)
def amax(x: Tensor) -> Tensor:
    return _amax(x.T if _lies_transposed(x) else x)


@backend.kernel("fp8_quantize", declines=cannot_run)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    if not _lies_transposed(x):
        return _quantize(x, scale, fp8)
    data, largest = _quantize(x.T, scale, fp8)
    return data.T, largest


@library_op("triton_fp8_amax", fake=shared.new_amax)
def _amax(x: Tensor) -> Tensor:
    largest, count = shared.new_amax(x), x.numel()
    args = x.contiguous(), largest.view(torch.int32), count
    launch("fp8.quantize.amax", cdiv(count, _RUN), *args, _RUN, num_warps=8)
    return largest


@library_op("triton_fp8_quantize", fake=shared.new_quantized)
def _quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    data, largest = shared.new_quantized(x)
    count = x.numel()
    args = x.contiguous(), _one_number(scale, x), data, largest.view(torch.int32), count
    launch(
        "fp8.quantize.quantize",
        cdiv(count, _RUN),
        *args,
        *format_constants(fp8),
        _RUN,
        num_warps=8,
    )
    return data, largest


@backend.kernel("mxfp8_quantize", declines=cannot_run)
@library_op("triton_mxfp8_quantize", fake=lambda x: shared.new_blocks(x, down_columns=False))
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    data, exponents = shared.new_blocks(x, down_columns=False)
    _over_tiles("fp8.quantize.quantize_blocks", x, data, exponents, round_up, fp8)
    return data, exponents


@backend.kernel("fp8_dequantize", declines=cannot_run)
@library_op("triton_fp8_dequantize", fake=shared.new_values)
def dequantize(data: Tensor, scale: Tensor, fp8: torch.dtype, scaling: str) -> Tensor:
    values = shared.new_values(data)
    sharing = 0 if scale.dim() == 0 else BLOCK if has_blocks(scale) else TILE
    if sharing:  # A whole matrix's inverse is that of every tile.
        scale = scale.expand(data.shape[0], cdiv(data.shape[1], sharing)).contiguous()
    else:
        scale = _one_number(scale, data)
    _over_tiles("fp8.quantize.dequantize", data, scale, values, sharing, fp8)
    return values


def format_constants(fp8: torch.dtype) -> tuple[int, int, int]:
    """Return a format as the programs' `FRACTION`, `LEAST` and `TOP`."""
    facts = FP8_FORMATS[fp8]
    return facts.fraction_bits, facts.least_exponent, facts.top_exponent


def _one_number(scale: Tensor, beside: Tensor) -> Tensor:
    return scale.reshape(()).to(beside.device)


def _over_tiles(
    kernel: str, matrix: Tensor, second: Tensor, third: Tensor, switch: int, fp8: torch.dtype
) -> None:
    """Launch a kernel over the tiles of `matrix`, with its two other tensors and one setting."""
    rows, size = matrix.shape
    args = matrix, second, third, rows, size, *matrix.stride(), switch, *format_constants(fp8)
    launch(kernel, cdiv(rows, _SIDE) * cdiv(size, _SIDE), *args, _SIDE, _SIDE, num_warps=8)
