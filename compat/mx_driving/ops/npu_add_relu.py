"""A sum and a ReLU in one call, under mx_driving's names."""

from torch import Tensor

from compat._ops.transformer.elementwise import add_relu
from compat._shared.function import Function

__all__ = ["AddReluFunction", "npu_add_relu"]


def npu_add_relu(x: Tensor, y: Tensor) -> Tensor:
    """Return `relu(x + y)` as a new tensor."""
    return add_relu(x, y)


class AddReluFunction(Function):
    """The class form of `npu_add_relu`, which is called through `apply`."""

    apply = staticmethod(npu_add_relu)
