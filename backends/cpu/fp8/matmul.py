"""The FP8 product: the C++ decodes both factors, and torch multiplies them."""

import torch
from torch import Tensor

from compat.backends._shared.fp8.formats import scaled_product
from compat.backends.cpu import backend
from compat.backends.cpu.fp8._decode import decoded


@backend.kernel("fp8_matmul")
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
    left, right = decoded(a, a_scale, a_format), decoded(b, b_scale, b_format)
    return scaled_product(left, a_scale, right, b_scale, bias, dtype)
