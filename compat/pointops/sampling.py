"""Furthest-point sampling in stacked clouds."""

from torch import Tensor

from compat._ops.points.offsets import furthest_in_samples

__all__ = ["FarthestPointSampling", "farthest_point_sampling"]


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """Choose each sample's first point, and then always the one furthest from those chosen.

    Args:
        xyz: The points, `[points, 3]`.
        offset: Where each sample of the points ends, `[batch]`.
        new_offset: Where each sample of the result ends, `[batch]`.

    Returns:
        int32 indices, `[new_offset[-1]]`. Of equally far points, it chooses the one that the
        original's threads do.
    """
    return furthest_in_samples(xyz, offset, new_offset)


class FarthestPointSampling:
    """The autograd-style class whose `apply` is `farthest_point_sampling`."""

    apply = staticmethod(farthest_point_sampling)
