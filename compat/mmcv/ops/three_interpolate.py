"""Features mixed from three neighbours."""

from torch import Tensor

from compat._ops.points import gather as point_gather
from compat.mmcv.ops._function import Function

__all__ = ["ThreeInterpolate", "three_interpolate"]


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    return point_gather.three_interpolate(features, indices, weight)


class ThreeInterpolate(Function):
    apply = staticmethod(three_interpolate)
