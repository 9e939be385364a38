"""The fakes of our own kernels for furthest-point sampling."""

import torch
from torch import Tensor


def new_choices(clouds: Tensor, count: int) -> Tensor:
    """Return unfilled indices `[batch, count]`, for clouds given by points or by distances."""
    return clouds.new_empty(clouds.shape[0], count, dtype=torch.int32)


def new_rows(xyz: Tensor, total: int) -> Tensor:
    """Return unfilled room for the `total` choices among stacked clouds."""
    return xyz.new_empty(total, dtype=torch.int32)
