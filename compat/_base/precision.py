import torch
from torch import Tensor


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Kernels compute in this dtype, and round once at the end."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(working_dtype(tensor.dtype))


def at_precision_of(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor`, cast only if it has another working dtype than `dtype` has."""
    wide = working_dtype(dtype)
    return tensor if working_dtype(tensor.dtype) == wide else tensor.to(wide)
