"""FP8 on the 950. The vendor keeps block exponents in pairs, and multiplies by inverse scales."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import product_of
from compat.backends._shared.fp8.formats import BLOCK, has_blocks, is_transposed
from compat.backends._shared.layout import padded_to
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import lacking, torch_npu, unfit

_LONGEST_AXIS = 65535
_LIMITS = "a 950 only"


def _unfit_for_fp8(args: tuple[Any, ...], call: str, *keywords: str) -> Iterator[str]:
    if product_of(args[0].device) != "A5":
        yield "FP8 needs an Ascend 950, so it is emulated"
    else:
        yield from unfit(*args)
        yield from lacking(call, *keywords)


@backend.kernel("fp8_amax", needs=torch_npu)
def amax(x: Tensor) -> Tensor:
    return x.abs().amax().float() if x.numel() else x.new_zeros((), dtype=torch.float32)


@backend.kernel(
    "fp8_quantize",
    declines=lambda *args: _unfit_for_fp8(args, "npu_quantize", "div_mode"),
    needs=torch_npu,
    limits=_LIMITS,
)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    # The scale must have x's dtype, and must not be rounded.
    data = torch_npu[""].npu_quantize(x.float(), scale.view(1), None, fp8, -1, False)
    return data.view(torch.uint8), amax(x)


@backend.kernel(
    "mxfp8_quantize",
    declines=lambda *args: _unfit_for_fp8(args, "npu_dynamic_mx_quant", "scale_alg"),
    needs=torch_npu,
    limits=_LIMITS,
)
def quantize_blocks(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
    size = x.shape[1]
    if x.dtype == torch.float32 and size < BLOCK:
        x = padded_to(BLOCK, x)
    options = {"dst_type": fp8, "scale_alg": int(round_up)}  # The default type is packed FP4.
    if is_transposed(x):
        data, pairs = torch_npu[""].npu_dynamic_mx_quant(x.T, axis=-2, **options)
        data, pairs = data.T, pairs.transpose(0, 1)
    else:
        data, pairs = torch_npu[""].npu_dynamic_mx_quant(x, axis=-1, **options)
    exponents = pairs.view(torch.uint8).flatten(1)[:, : (size + BLOCK - 1) // BLOCK]
    return data.view(torch.uint8)[:, :size], exponents


def _matmul_declines(*args: Any) -> Iterator[str]:
    a, b, dtype = args[0], args[3], args[-1]
    yield from _unfit_for_fp8(args, "npu_quant_matmul", "pertoken_scale_dtype", "group_sizes")
    if dtype == torch.float64:
        yield "an NPU has no float64"
    if max(*b.shape, len(a) if is_transposed(a) else 0) > _LONGEST_AXIS:
        yield f"a last axis is over {_LONGEST_AXIS}"


@backend.kernel(
    "fp8_matmul", declines=_matmul_declines, needs=torch_npu, limits=f"{_LIMITS}; 65,535 columns"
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
    options: dict[str, Any] = {}
    if has_blocks(a_scale):
        a_scale, b_scale = _in_pairs(a_scale, a), _in_pairs(b_scale, b).transpose(0, 1)
        exponent = torch_npu[""].float8_e8m0fnu
        options = {"pertoken_scale_dtype": exponent, "scale_dtype": exponent}
        options["group_sizes"] = [1, 1, BLOCK]
    else:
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


def _in_pairs(exponents: Tensor, data: Tensor) -> Tensor:
    """`[rows, blocks / 2, 2]`, laid out in memory as the data is."""
    pairs: Tensor = padded_to(2, exponents).unflatten(1, (-1, 2))
    if is_transposed(data):
        return pairs.transpose(0, 1).contiguous().transpose(0, 1)
    return pairs.contiguous()
