"""The distinct values of a tensor, under mx_driving's names."""

from torch import Tensor

from compat._shared.function import Function

__all__ = ["UniqueFunction", "npu_unique"]


def npu_unique(input_tensor: Tensor) -> Tensor:
    """Return the distinct values of a tensor of any shape, rising, as `[values]`."""
    values: Tensor = input_tensor.detach().unique()
    return values


class UniqueFunction(Function):
    """The class form of `npu_unique`, which is called through `apply`."""

    apply = staticmethod(npu_unique)
