"""The three nearest sources to each target."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function

__all__ = ["ThreeNN", "three_nn"]


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Their distances, which are not squared, and their indices."""
    return point_search.three_nn(target, source)


class ThreeNN(Function):
    apply = staticmethod(three_nn)
