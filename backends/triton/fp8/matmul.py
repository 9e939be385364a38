"""The FP8 product, by torch's own call into cuBLAS."""

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat._base.torch_private import scaled_matmul
from compat.backends import Limit
from compat.backends._shared.fp8.formats import has_blocks
from compat.backends.triton import backend
from compat.backends.triton._launch import cdiv, launch
from compat.backends.triton._limits import old_gpu

_ALIGNMENT = 16
_SIDE = 128
_LIMITS = (
    Limit("one scale for each tensor, not MXFP8's blocks", lambda a_scale: not has_blocks(a_scale)),
    # cuBLAS does not multiply E5M2 by E5M2.
    Limit(
        "a factor in E4M3", lambda a_format, b_format: not a_format == b_format == torch.float8_e5m2
    ),
)


# The factors are exact, but FP8 tensor cores shorten their partial sums about as much as TF32.
@backend.kernel(
    "fp8_matmul",
    declines=lambda a, *_: old_gpu(a, (8, 9)),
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
) -> Tensor:
    rows, columns = a.shape[0], b.shape[0]
    if rows == 0 or columns == 0:
        return a.new_empty(rows, columns, dtype=dtype)
    if a.shape[1] != b.shape[1]:  # Padding would hide this.
        raise ValueError(f"cannot multiply rows of {a.shape[1]} values by rows of {b.shape[1]}")
    inner, width = _aligned(a.shape[1]), _aligned(columns)
    # cuBLAS adds only a bias of the result's dtype, and none to float32.
    fused = bias is None or (bias.dtype == dtype != torch.float32 and width == columns)
    product = scaled_matmul(
        _laid_out(a, rows, inner).view(a_format),
        _laid_out(b, width, inner).view(b_format).T,
        a_scale.reciprocal(),
        b_scale.reciprocal(),
        bias=bias.contiguous() if fused and bias is not None else None,
        out_dtype=dtype if fused else torch.float32,
    )[:, :columns]
    if bias is not None and not fused:
        product = product.add_(bias).to(dtype)
    return product.contiguous()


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
