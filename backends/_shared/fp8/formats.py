"""The two FP8 formats, and the formulas that several backends' FP8 kernels share."""

from typing import NamedTuple

import torch
from torch import Tensor

# The values along a row that share a scale: in a block of MXFP8, and in a tile.
BLOCK, TILE = 32, 128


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


def has_tiles(scale: Tensor) -> bool:
    """Tell whether `scale` has a float32 inverse for each tile."""
    return scale.dim() == 2 and not has_blocks(scale)


def is_inverse(scale: Tensor) -> bool:
    """Tell whether `scale` is the inverse of a whole matrix's factor, as its shape `[1]` says."""
    return scale.dim() == 1


def fitted_scale(largest: Tensor, fallback: Tensor, fp8: torch.dtype, margin: float = 0) -> Tensor:
    """Return the scale that takes `largest` to the format's limit, divided by `2**margin`.

    Where `largest` is 0 or not finite, it is `fallback`.
    """
    # A number over a tensor would be multiplied by a rounded reciprocal.
    scale = torch.full_like(largest, FP8_FORMATS[fp8].largest) / largest
    scale = (scale / 2**margin if margin else scale).clamp(max=torch.finfo(torch.float32).max)
    return torch.where((largest > 0) & largest.isfinite(), scale, fallback)


def own_scale(largest: Tensor, fp8: torch.dtype, power_of_two: bool) -> Tensor:
    """Return the scale of values whose amax is `largest`, rounded down if `power_of_two`."""
    scale = fitted_scale(largest, torch.ones_like(largest), fp8)
    return (scale.view(torch.int32) & 0x7F800000).view(torch.float32) if power_of_two else scale


def unscaled(values: Tensor, scale: Tensor) -> Tensor:
    """Undo a whole matrix's scale in place. Those of blocks and tiles are undone by decoding."""
    if scale.dim() == 2:
        return values
    return values.mul_(scale) if is_inverse(scale) else values.div_(scale)


def is_transposed(matrix: Tensor) -> bool:
    """Tell whether a matrix is not contiguous, but its transpose is."""
    return not matrix.is_contiguous() and matrix.T.is_contiguous()


def scaled_product(
    a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Return `a @ b.T + bias` in `dtype`, for operands that have been decoded.

    The scales of blocks and tiles are already in `a` and `b`. That of a whole matrix is undone
    here.
    """
    if dtype == torch.float64:
        a, b = a.double(), b.double()
    product = a @ b.T
    if is_inverse(a_scale):
        product.mul_(a_scale.minimum(b_scale)).mul_(a_scale.maximum(b_scale))
    elif a_scale.dim() == 0:
        # The scales' product could overflow, and so could a quotient by the smaller alone.
        product.div_(a_scale.maximum(b_scale)).div_(a_scale.minimum(b_scale))
    return (product if bias is None else product.add_(bias)).to(dtype)
