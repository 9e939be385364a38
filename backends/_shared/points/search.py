"""The fake of our own kernels that search for the points near each centre."""

import torch
from torch import Tensor


def new_indices(centres: Tensor, count: int) -> Tensor:
    """Return unfilled room for the indices of `count` points for each centre."""
    return centres.new_empty(*centres.shape[:-1], count, dtype=torch.int32)
