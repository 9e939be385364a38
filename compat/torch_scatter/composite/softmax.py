"""Softmax within groups."""

import torch
from torch import Tensor

from compat._ops.scatter.composite import group_log_softmax, group_softmax


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Return the softmax of `src` within each group, in the shape of `src`.

    The arguments are those of `scatter`, and `src` must be floating.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_softmax(src, index, dim, dim_size)
    return group_softmax(src, index, dim, dim_size)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Return the logarithm of `scatter_softmax`, with `eps` added to each group's sum."""
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_log_softmax(src, index, dim, eps, dim_size)
    return group_log_softmax(src, index, dim, eps, dim_size)
