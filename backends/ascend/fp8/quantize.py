"""FP8 on the 950. The vendor keeps block exponents in pairs, and multiplies by inverse scales."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat._base.devices import product_of
from compat.backends._shared.fp8.formats import BLOCK, is_transposed
from compat.backends._shared.layout import padded_to
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import lacking, torch_npu, unfit

LIMITS = "a 950 only"


def unfit_for_fp8(args: tuple[Any, ...], call: str, *keywords: str) -> Iterator[str]:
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
    declines=lambda *args: unfit_for_fp8(args, "npu_quantize", "div_mode"),
    needs=torch_npu,
    limits=LIMITS,
)
def quantize(x: Tensor, scale: Tensor, fp8: torch.dtype) -> tuple[Tensor, Tensor]:
    # The scale must have x's dtype, and must not be rounded.
    data = torch_npu[""].npu_quantize(x.float(), scale.view(1), None, fp8, -1, False)
    return data.view(torch.uint8), amax(x)


@backend.kernel(
    "mxfp8_quantize",
    declines=lambda *args: unfit_for_fp8(args, "npu_dynamic_mx_quant", "scale_alg"),
    needs=torch_npu,
    limits=LIMITS,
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
