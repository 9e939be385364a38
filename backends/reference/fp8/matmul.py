"""The product of FP8 matrices, which decodes both and multiplies them in torch."""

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
    scaling: str = "",
    fast: bool = False,
) -> Tensor:
    """Return `a @ b.T + bias` for two quantised matrices, rounded once to `dtype`.

    Args:
        a: FP8 bytes as uint8 `[rows, inner]`. It may be a transposed view.
        a_scale: The float32 `[]` by which `a` was multiplied, or the exponents of its blocks as
            uint8 `[rows, ceil(inner / 32)]`, as `quantize_blocks` gives them.
        a_format: `torch.float8_e4m3fn` or `torch.float8_e5m2`.
        b: The same as `a`, but `[out, inner]`.
        b_scale: `b`'s scale, of the same kind as `a_scale`.
        b_format: `b`'s format, which may differ from `a`'s.
        bias: `[out]` or `None`.
        dtype: The dtype of the result, which is `[rows, out]` and has no gradient.
        scaling: Another kind of scale, if not "". With `"inverse"`, each is the float32 `[1]` by
            which the bytes are to be multiplied. With `"tiles"`, it is such a factor for each 128
            values, `[rows, ceil(inner / 128)]`. `"power_of_two_tiles"` also promises that.
        fast: Whether the partial sums may be shorter than float32, if that is quicker.
    """
    left, right = decode(a, a_scale, a_format), decode(b, b_scale, b_format)
    return scaled_product(left, a_scale, right, b_scale, bias, dtype)
