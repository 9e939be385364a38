"""Lays tensors out as our own kernels read them."""

from torch import Tensor


def dense(*tensors: Tensor | None) -> list[Tensor | None]:
    """Return each tensor in contiguous memory, and each `None` as it is."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
