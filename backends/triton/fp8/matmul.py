"""The FP8 product: by torch's own call into cuBLAS, or with tiles' scales by our kernel."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.torch_private import scaled_matmul
from compat.backends import Limit
from compat.backends._shared.fp8.formats import TILE, has_blocks, has_tiles, is_inverse
from compat.backends._shared.layout import padded_to
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import cannot_run_or_round, old_gpu

_ALIGNMENT = 16
_SIDE = 128
_BAND = 8
# Fast accumulation loses bits with each step, so it is kept to sums that bfloat16 would hide.
_LONGEST_FAST_SUM = 8192
_LIMITS = (
    Limit(
        "scales of tensors or tiles, not MXFP8's blocks", lambda a_scale: not has_blocks(a_scale)
    ),
    # cuBLAS does not multiply E5M2 by E5M2.
    Limit(
        "a factor in E4M3", lambda a_format, b_format: not a_format == b_format == torch.float8_e5m2
    ),
)


def _declines(a: Tensor, a_scale: Tensor, *others: Any) -> Iterator[str]:
    yield from old_gpu(a, (8, 9))
    if has_tiles(a_scale):
        yield from cannot_run_or_round(a, *(each for each in others if each is torch.bfloat16))


# The factors are exact, but FP8 tensor cores shorten their partial sums about as much as TF32.
@backend.kernel(
    "fp8_matmul",
    declines=_declines,
    limits=_LIMITS,
    note="compute capability 8.9",
    uses_tf32=lambda *_: True,
)
def matmul(
    a: Tensor,
    a_scale: Tensor,
    a_format: torch.dtype,
    b: Tensor,
    b_scale: Tensor,
    b_format: torch.dtype,
    bias: Tensor | None,
    dtype: torch.dtype,
    scaling: str,
    fast: bool,
) -> Tensor:
    rows, columns = a.shape[0], b.shape[0]
    if rows == 0 or columns == 0:
        return a.new_empty(rows, columns, dtype=dtype)
    if a.shape[1] != b.shape[1]:  # Padding would hide this.
        raise ValueError(f"cannot multiply rows of {a.shape[1]} values by rows of {b.shape[1]}")
    if has_tiles(a_scale):
        inner = cdiv(a.shape[1], TILE) * TILE
        a, b = _laid_out(a, rows, inner), _laid_out(b, columns, inner)
        return _multiply_tiles(a, a_scale, a_format, b, b_scale, b_format, bias, dtype)
    if not is_inverse(a_scale):
        a_scale, b_scale = a_scale.reciprocal(), b_scale.reciprocal()
    inner, width = _aligned(a.shape[1]), _aligned(columns)
    # cuBLAS adds only a bias of the result's dtype, and none to float32.
    fused = None
    if bias is not None and dtype != torch.float32:
        fused, bias = padded_to(_ALIGNMENT, bias.to(dtype)).contiguous(), None
    product = scaled_matmul(
        _laid_out(a, rows, inner).view(a_format),
        _laid_out(b, width, inner).view(b_format).T,
        a_scale.view(()),
        b_scale.view(()),
        bias=fused,
        out_dtype=dtype,
        use_fast_accum=fast and dtype == torch.bfloat16 and inner <= _LONGEST_FAST_SUM,
    )[:, :columns]
    return (product if bias is None else product.add_(bias)).contiguous()


def _new_product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[0], dtype=dtype)


@library_op("triton_fp8_multiply_tiles", fake=_new_product, multiplies=True)
def _multiply_tiles(
    a: Tensor,
    a_inverses: Tensor,
    a_format: torch.dtype,
    b: Tensor,
    b_inverses: Tensor,
    b_format: torch.dtype,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    y = _new_product(a, b, dtype)
    launch(
        "fp8.matmul.multiply_tiles",
        cdiv(len(a), _SIDE) * cdiv(len(b), _SIDE),
        *(a.view(a_format), a_inverses.T.contiguous(), b.view(b_format), b_inverses.T.contiguous()),
        *(None if bias is None else bias.contiguous(), y, *y.shape, a.shape[1]),
        *(_SIDE, _SIDE, TILE, _BAND),
        num_warps=8,
        num_stages=3,
    )
    return y


def _aligned(size: int) -> int:
    return max(cdiv(size, _ALIGNMENT), 1) * _ALIGNMENT


def _laid_out(data: Tensor, rows: int, size: int) -> Tensor:
    """Return `data` row by row, with zeros added up to this shape."""
    fits = data.shape == (rows, size) and data.stride() == (size, 1)
    return data if fits else _pad(data, rows, size)


@library_op("triton_fp8_pad", fake=lambda data, rows, size: data.new_empty(rows, size))
def _pad(data: Tensor, rows: int, size: int) -> Tensor:
    padded = data.new_empty(rows, size)
    args = data, padded, *data.shape, *data.stride(), rows, size
    launch(
        "fp8.matmul.pad", cdiv(rows, _SIDE) * cdiv(size, _SIDE), *args, _SIDE, _SIDE, num_warps=8
    )
    return padded
