"""The dtypes in which kernels compute."""

from typing import Annotated

import torch
from torch import Tensor

# In a reference kernel's signature, a tensor that is in float32 when the others are in 16 bits.
AtLeastFloat32 = Annotated[Tensor, "at least float32"]


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which a kernel computes, before it rounds once to `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widen(tensor: Tensor) -> Tensor:
    """Return `tensor` in its working dtype."""
    return tensor.to(working_dtype(tensor.dtype))


def at_precision_of(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `tensor`, cast only if it has another working dtype than `dtype` has."""
    wide = working_dtype(dtype)
    return tensor if working_dtype(tensor.dtype) == wide else tensor.to(wide)
