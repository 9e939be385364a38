"""The 950's FP8 matmul. It keeps block exponents in pairs, and multiplies by inverse scales."""

from typing import Any

import torch
from torch import Tensor

from compat.backends import Limit
from compat.backends._shared.fp8.formats import (
    BLOCK,
    TILE,
    has_blocks,
    has_tiles,
    is_inverse,
    is_transposed,
)
from compat.backends._shared.layout import padded_to
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import torch_npu
from compat.backends.ascend.fp8._limits import FP8_LIMITS, declines_without_fp8_call

_LONGEST_AXIS = 65535


def _last_axes_fit(a: Tensor, b: Tensor) -> bool:
    """Tell whether each axis that may come last in memory is short enough for the vendor."""
    return max(*b.shape, len(a) if is_transposed(a) else 0) <= _LONGEST_AXIS


@backend.kernel(
    "fp8_matmul",
    needs=torch_npu,
    declines=declines_without_fp8_call("npu_quant_matmul", "pertoken_scale_dtype", "group_sizes"),
    limits=[
        *FP8_LIMITS,
        Limit(f"up to {_LONGEST_AXIS:,} columns, and as many rows if transposed", _last_axes_fit),
        Limit("powers of two as the scales of tiles", lambda scaling: scaling != "tiles"),
    ],
)
def fp8_matmul(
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
    options: dict[str, Any] = {}
    if has_tiles(a_scale):
        a_scale, b_scale = _as_exponents(a_scale, a), _as_exponents(b_scale, b)
    if has_blocks(a_scale):
        a_scale, b_scale = _in_pairs(a_scale, a), _in_pairs(b_scale, b).transpose(0, 1)
        exponent = torch_npu[""].float8_e8m0fnu
        options = {"pertoken_scale_dtype": exponent, "scale_dtype": exponent}
        options["group_sizes"] = [1, 1, BLOCK]
    elif not is_inverse(a_scale):
        a_scale, b_scale = a_scale.reciprocal().view(1), b_scale.reciprocal().view(1)
    product: Tensor = torch_npu[""].npu_quant_matmul(
        a.view(a_format),
        b.view(b_format).T,
        b_scale,
        pertoken_scale=a_scale,
        bias=None if bias is None else bias.float(),
        output_dtype=dtype,  # The default is int8.
        **options,
    )
    return product


def _as_exponents(inverses: Tensor, data: Tensor) -> Tensor:
    """Return the tiles' powers of two as MXFP8's exponents. A tile is four of its blocks."""
    exponents = (inverses.view(torch.int32) // 2**23).byte()
    repeated = exponents[..., None].expand(-1, -1, TILE // BLOCK).flatten(1)
    return repeated[:, : (data.shape[1] + BLOCK - 1) // BLOCK]


def _in_pairs(exponents: Tensor, data: Tensor) -> Tensor:
    """Return the exponents as `[rows, blocks / 2, 2]`, laid out in memory as the data is."""
    pairs: Tensor = padded_to(2, exponents).unflatten(1, (-1, 2))
    if is_transposed(data):
        return pairs.transpose(0, 1).contiguous().transpose(0, 1)
    return pairs.contiguous()
