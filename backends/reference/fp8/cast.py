"""The fused cast to FP8, as its separate steps."""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.fp8.formats import own_scale
from compat.backends.reference import backend
from compat.backends.reference.fp8._codes import encode
from compat.backends.reference.fp8.quantize import amax


@backend.kernel("fp8_cast")
def cast(
    x: Tensor, scale: AtLeastFloat32 | None, fp8: torch.dtype, power_of_two: bool, transposed: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the FP8 bytes of `x` and of its transpose, their inverse scale, and the amax of `x`.

    `compat._ops.fp8.cast` states the contract.
    """
    largest = amax(x)
    scale = own_scale(largest, fp8, power_of_two) if scale is None else scale
    data = encode(x.float() * scale, fp8).contiguous()
    turned = data.T.contiguous() if transposed else data.new_empty(0, 0)
    return data, turned, scale.reciprocal().view(1), largest
