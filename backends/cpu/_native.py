"""What the C++ kernels' wrappers share."""

from functools import cache

import torch

from compat.backends._compiled import native

__all__ = ["dense", "has_bfloat16_dot", "native"]


@cache
def has_bfloat16_dot() -> bool:
    """Whether this CPU multiplies bfloat16 faster than float32."""
    return bool(native().has_bfloat16_dot())


def dense(*tensors: torch.Tensor | None) -> list[torch.Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
