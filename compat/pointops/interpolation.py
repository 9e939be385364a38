"""Carries features from a sparse cloud to a denser one."""

from torch import Tensor

from compat._ops.points.offsets import interpolate_from_nearest

__all__ = ["Interpolation", "interpolation", "interpolation2"]


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """Return at each new point the mean of its nearest points' features, by inverse distance.

    In a sample of fewer than `k` points, the batch's last point fills in at a distance of 1e5.

    Args:
        xyz: The points, `[points, 3]`.
        new_xyz: The new points, `[centres, 3]`.
        feat: The points' features, `[points, channels]`. Only they get a gradient.
        offset: Where each sample of the points ends, `[batch]`.
        new_offset: The same for the new points.
        k: The number of neighbours.

    Returns:
        `[centres, channels]` in float32, or in float64 for float64.
    """
    return interpolate_from_nearest(xyz, new_xyz, feat, offset, new_offset, k)


def interpolation2(
    xyz: Tensor, new_xyz: Tensor, input: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """Return what `interpolation` does, for the features `input`."""
    return interpolate_from_nearest(xyz, new_xyz, input, offset, new_offset, k)


class Interpolation:
    """The autograd-style class whose `apply` is `interpolation2`."""

    apply = staticmethod(interpolation2)
