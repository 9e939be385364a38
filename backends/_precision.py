import torch
from torch import Tensor


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Kernels compute in this dtype, and round once at the end."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(working_dtype(tensor.dtype))
