"""Facts and formulas that several backends' transformer kernels share."""

from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 32


class Fp8Format(NamedTuple):
    fraction_bits: int
    least_exponent: int
    top_exponent: int
    largest: float


# FP8 values travel as uint8, since not every device has these dtypes. They only name the format.
FP8_FORMATS = {
    torch.float8_e4m3fn: Fp8Format(3, -6, 8, 448.0),
    torch.float8_e5m2: Fp8Format(2, -14, 15, 57344.0),
}


def has_blocks(scale: Tensor) -> bool:
    """A scale is one float32 multiplier, or a biased exponent in uint8 for each block."""
    return scale.dtype == torch.uint8


def is_transposed(matrix: Tensor) -> bool:
    return not matrix.is_contiguous() and matrix.T.is_contiguous()


def scaled_product(
    a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """`a @ b.T` for decoded operands, which hold their blocks' scales but not a tensor's."""
    if dtype == torch.float64:
        a, b = a.double(), b.double()
    product = a @ b.T
    if not has_blocks(a_scale):
        # The scales' product could overflow, and so could a quotient by the smaller alone.
        product.div_(a_scale.maximum(b_scale)).div_(a_scale.minimum(b_scale))
    return (product if bias is None else product.add_(bias)).to(dtype)
