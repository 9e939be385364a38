"""Interpolation between three points, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import gather
from compat._shared.function import Function

__all__ = ["ThreeInterpolateFunction", "three_interpolate"]


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted sum of three points' features, as `[batch, channels, targets]`.

    `features` is `[batch, channels, points]`, and `indices` and `weight` are `[batch, targets, 3]`.
    """
    return gather.three_interpolate(features, indices, weight)


class ThreeInterpolateFunction(Function):
    """The class form of `three_interpolate`, which is called through `apply`."""

    apply = staticmethod(three_interpolate)
