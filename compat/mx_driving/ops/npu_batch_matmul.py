"""The product of many small matrices with vectors, under mx_driving's names."""

from torch import Tensor

from compat._ops.transformer.elementwise import matrices_times_columns

__all__ = ["npu_batch_matmul"]


def npu_batch_matmul(projection_mat: Tensor, pts_extend: Tensor) -> Tensor:
    """Return `[..., rows, n] @ [..., n, 1]`, whose first axes broadcast. Autocast leaves it be."""
    return matrices_times_columns(projection_mat, pts_extend)
