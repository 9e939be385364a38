"""Casts to FP8 and MXFP8 on the 950, and the largest magnitude on any chip."""

import torch
from torch import Tensor

from compat.backends._shared.fp8.formats import BLOCK, is_transposed
from compat.backends._shared.layout import padded_to
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import torch_npu
from compat.backends.ascend.fp8._limits import FP8_LIMITS, declines_without_fp8_call


@backend.kernel("fp8_amax", needs=torch_npu)
def fp8_amax(x: Tensor) -> Tensor:
    return x.abs().amax().float() if x.numel() else x.new_zeros((), dtype=torch.float32)


@backend.kernel(
    "fp8_quantize",
    needs=torch_npu,
    declines=declines_without_fp8_call("npu_quantize", "div_mode"),
    limits=FP8_LIMITS,
)
def fp8_quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    # The scale must have x's dtype, and must not be rounded.
    data = torch_npu[""].npu_quantize(x.float(), scale.view(1), None, fp8, -1, False)
    return data.view(torch.uint8), fp8_amax(x)


@backend.kernel(
    "mxfp8_quantize",
    needs=torch_npu,
    declines=declines_without_fp8_call("npu_dynamic_mx_quant", "scale_alg"),
    limits=FP8_LIMITS,
)
def mxfp8_quantize(x: Tensor, fp8: torch.dtype, round_up: bool) -> tuple[Tensor, Tensor]:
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
