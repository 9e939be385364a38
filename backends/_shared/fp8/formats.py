"""The two FP8 formats, and the formulas that several backends' FP8 kernels share."""

from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 32


class Fp8Format(NamedTuple):
    """The range of an FP8 format. The exponents are those of normal numbers, without bias."""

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
    """Tell whether `scale` has a uint8 exponent for each block, and not one float32 factor."""
    return scale.dtype == torch.uint8


def is_transposed(matrix: Tensor) -> bool:
    """Tell whether a matrix is not contiguous, but its transpose is."""
    return not matrix.is_contiguous() and matrix.T.is_contiguous()


def scaled_product(
    a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Return `a @ b.T + bias` in `dtype`, for operands that have been decoded.

    The scales of blocks are already in `a` and `b`. The scale of a whole tensor is divided out
    here.
    """
    if dtype == torch.float64:
        a, b = a.double(), b.double()
    product = a @ b.T
    if not has_blocks(a_scale):
        # The scales' product could overflow, and so could a quotient by the smaller alone.
        product.div_(a_scale.maximum(b_scale)).div_(a_scale.minimum(b_scale))
    return (product if bias is None else product.add_(bias)).to(dtype)
