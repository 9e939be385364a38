"""Small formulas that a vendor fuses into one kernel. Their inputs broadcast."""

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx
from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating


def add_relu(x: Tensor, y: Tensor) -> Tensor:
    """Return `relu(x + y)`, and leave both as they are."""
    return torch.add(x, y).relu_()


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Return the length of (x, y), whose gradient at the origin is 0."""
    check_floating("x", x)
    check_floating("y", y)
    at_origin = (x == 0) & (y == 0)
    if is_exporting_to_onnx():  # ONNX has no such operator.
        return (widen(x).square() + widen(y).square()).sqrt().to(torch.result_type(x, y))
    return torch.hypot(torch.where(at_origin, 1, x), y).masked_fill(at_origin, 0)


def matrices_times_columns(matrices: Tensor, columns: Tensor) -> Tensor:
    """Return `[..., rows, n] @ [..., n, 1]` in the matrices' dtype, which autocast leaves alone."""
    check_floating("projection_mat", matrices)
    check_floating("pts_extend", columns)
    if matrices.dim() < 2 or columns.shape[-2:] != (matrices.shape[-1], 1):
        raise ValueError(
            f"projection_mat and pts_extend must be [..., rows, n] and [..., n, 1], "
            f"not {list(matrices.shape)} and {list(columns.shape)}"
        )
    return (
        (widen(matrices) * widen(columns).transpose(-1, -2))
        .sum(-1, keepdim=True)
        .to(matrices.dtype)
    )
