"""FP8 by float32 and int32 arithmetic alone, which devices without FP8 dtypes can run."""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.fp8.formats import scaled_product
from compat.backends.reference import backend
from compat.backends.reference.fp8._codes import decode


@backend.kernel("fp8_matmul")
def matmul(
    a: Tensor,
    a_scale: AtLeastFloat32,
    a_format: torch.dtype,
    b: Tensor,
    b_scale: AtLeastFloat32,
    b_format: torch.dtype,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    left, right = decode(a, a_scale, a_format), decode(b, b_scale, b_format)
    return scaled_product(left, a_scale, right, b_scale, bias, dtype)
