"""The grouped products, by a loop over the experts. torch's products sum in float32."""

import torch
from torch import Tensor

from compat.backends._shared.experts.groups import Groups, Matrices
from compat.backends._shared.experts.matmul import gradient_by_expert, product_by_expert
from compat.backends.reference import backend


@backend.kernel("grouped_matmul")
def grouped_matmul(x: Tensor, weights: Matrices, groups: Groups, bias: Tensor | None) -> Tensor:
    """Return each expert's rows of `x` times its own matrix, plus its own bias.

    Args:
        x: `[rows, in]`, with the rows of one expert after those of another.
        weights: Its `tensors` are `[out, in]` for each expert, or `[in, out]` if it is
            `transposed`. They are contiguous, and have `x`'s dtype.
        groups: Its `sizes` are the experts' numbers of rows, as Python's integers.
        bias: `[experts, out]` in `x`'s dtype, or `None`.

    Returns:
        `[rows, out]` in `x`'s dtype, without a gradient.
    """
    return product_by_expert(x, weights, groups, bias)


@backend.kernel("grouped_weight_gradient")
def grouped_weight_gradient(x: Tensor, grad: Tensor, groups: Groups, dtype: torch.dtype) -> Tensor:
    """Return `grad.T @ x` over each expert's rows, which is 0 for an expert without any.

    Args:
        x: `[rows, in]`.
        grad: `[rows, out]`, in `x`'s dtype.
        groups: As for `grouped_matmul`.
        dtype: The dtype of the result, which is `[experts, out, in]`: that of `x`, or float32.
    """
    return gradient_by_expert(x, grad, groups, dtype)
