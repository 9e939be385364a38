"""The logarithm of each group's sum of exponentials."""

import torch
from torch import Tensor

from compat._ops.scatter.composite import group_logsumexp


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Return the logarithm of each group's sum of exponentials, `[..., groups, ...]`.

    The arguments are those of `scatter`, and `src` must be floating. `eps` is added to each sum,
    whose largest term is 1. An empty group gives 0, or keeps its value in `out`.
    """
    if torch.jit.is_scripting():
        return torch.ops.npu_compat.scatter_logsumexp(src, index, dim, out, dim_size, eps)
    return group_logsumexp(src, index, dim, out, dim_size, eps)
