"""The interpolation of points' features from three neighbours."""

from torch import Tensor

from compat._ops.points import gather as point_gather
from compat.mmcv.ops._function import Function, applied

__all__ = ["ThreeInterpolate", "three_interpolate"]


@applied
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Return, for each target, the weighted sum of the features of three source points.

    `features` and `weight` get gradients.

    Args:
        features: `[batch, channels, sources]`.
        indices: `[batch, targets, 3]` in int32 or int64, such as `three_nn` returns.
        weight: `[batch, targets, 3]`. The weights are used as given, and not normalised.

    Returns:
        `[batch, channels, targets]`, in the dtype of `features`.

    Raises:
        ValueError: If an index is outside the sources. A GPU reports that as `gather_points` does.
    """
    return point_gather.three_interpolate(features, indices, weight)


class ThreeInterpolate(Function):
    """The autograd function whose `apply` is `three_interpolate`."""

    apply = staticmethod(three_interpolate)
