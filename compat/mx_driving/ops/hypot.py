"""The length of a vector in the plane, under mx_driving's names."""

from torch import Tensor

from compat._ops.transformer import elementwise
from compat._shared.function import Function

__all__ = ["Hypot", "hypot"]


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Return the root of `x**2 + y**2`, which broadcast. Its gradient at the origin is 0."""
    return elementwise.hypot(x, y)


class Hypot(Function):
    """The class form of `hypot`, which is called through `apply`."""

    apply = staticmethod(hypot)
