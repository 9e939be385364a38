"""A weight's gradient from 16-bit factors, whose products are exact in float32."""

from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends.reference import backend


@backend.kernel("weight_gradient")
def weight_gradient(
    grad: Tensor, x: Tensor, total: AtLeastFloat32, overwrite: bool, in_place: bool
) -> Tensor:
    """Return `total + grad.T @ x` in `total`'s dtype. It has no gradient.

    Args:
        grad: The gradient of a layer's output, `[rows, out]`.
        x: The layer's input, `[rows, in]`, in `grad`'s dtype.
        total: The sum so far, `[out, in]`.
        overwrite: Whether to ignore the values of `total`, which may be NaN.
        in_place: Whether the kernel may write the result into `total`, and return that.
    """
    result = total if in_place else total.clone()
    return result.addmm_(grad.T.to(total.dtype), x.to(total.dtype), beta=0 if overwrite else 1)
