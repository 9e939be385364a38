"""What the kernels that search for the points near each centre share."""

import ctypes

import torch
from torch import Tensor


def new_indices(centres: Tensor, count: int) -> Tensor:
    """Return unfilled room for the indices of `count` points for each centre."""
    return centres.new_empty(*centres.shape[:-1], count, dtype=torch.int32)


def new_neighbours(centres: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return unfilled room for the rows of `k` points for each centre, and for their squares."""
    return new_indices(centres, k), centres.new_empty(*centres.shape[:-1], k)


def in_float32(number: float) -> float:
    """Round a number to float32, in which a large one is infinite."""
    return ctypes.c_float(number).value


def square_of(radius: float, dtype: torch.dtype) -> float:
    """Return the square of a radius that is first rounded to a working dtype, as in mmcv."""
    rounded = radius if dtype == torch.float64 else in_float32(radius)
    return rounded * rounded
