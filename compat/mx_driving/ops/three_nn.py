"""The search for three nearest neighbours, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import search
from compat._shared.function import Function

__all__ = ["ThreeNN", "three_nn"]


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Return each target's distances to its three nearest sources, and their int32 indices.

    Both clouds are `[batch, points, 3]`, and both results `[batch, targets, 3]`, nearest first.
    """
    return search.three_nn(target, source)


class ThreeNN(Function):
    """The class form of `three_nn`, which is called through `apply`."""

    apply = staticmethod(three_nn)
