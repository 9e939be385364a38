"""Gathers the features of each centre's neighbours."""

from torch import Tensor

from compat._ops.points.neighbours import group_neighbours, take_neighbours

__all__ = ["Grouping", "grouping", "grouping2"]


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """Return the neighbours' features, and with `with_xyz` their offsets from the centre first.

    Args:
        idx: The neighbours, `[centres, nsample]`. Index -1 gives zeros in every channel.
        feat: The points' features, `[points, channels]`.
        xyz: The points, `[points, 3]`.
        new_xyz: The centres, `[centres, 3]`, or `None` for the points themselves.
        with_xyz: Whether three channels of offsets go before the features.

    Returns:
        `[centres, nsample, channels]` or `[centres, nsample, 3 + channels]` in float32, or in
        float64 for float64.
    """
    return group_neighbours(feat, xyz, xyz if new_xyz is None else new_xyz, idx, with_xyz)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """Return the features `[points, channels]` at `idx`, as `[centres, nsample, channels]`.

    `idx` is `[centres, nsample]`, and index -1 gives zeros.
    """
    return take_neighbours("input", input, idx)


class Grouping:
    """The autograd-style class whose `apply` is `grouping2`."""

    apply = staticmethod(grouping2)
