"""Reads points' features at given indices. `compat._ops.points.gather` states each op."""

from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.points.pairs import widen_both
from compat.backends.reference import backend


@backend.kernel("group_points")
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """Return the features of each group's points. Every index names a point that exists."""
    # Widened for the gradient, which is a sum.
    return _take_points(widen(features), indices).to(features.dtype)


@backend.kernel("three_interpolate")
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """Return weighted sums of three points' features. Every index names a point that exists."""
    wide, weight = widen_both(features, weight)
    first, second, third = (
        _take_points(wide, indices[..., n]) * weight[:, None, :, n] for n in range(3)
    )
    return (first + second + third).to(features.dtype)


def _take_points(features: Tensor, indices: Tensor) -> Tensor:
    flat = indices.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, flat).view(*features.shape[:2], *indices.shape[1:])
