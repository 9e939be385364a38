"""The standard deviation of each group."""

import torch
from torch import Tensor

from compat._ops.scatter.composite import group_std


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Return the standard deviation of each group, `[..., groups, ...]`.

    The arguments are those of `scatter`, and `unbiased` divides by one less than a group's size.
    As in the original, `out` gains the squared deviations, and the result is a new tensor.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_std(src, index, dim, out, dim_size, unbiased)
    return group_std(src, index, dim, out, dim_size, unbiased)
