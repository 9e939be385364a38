"""The gathering of points' features into groups, under mx_driving's names."""

from torch import Tensor

from compat._ops.points import gather

__all__ = ["group_points", "npu_group_points"]


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """Return the features `[batch, channels, points]` at `indices`, `[batch, groups, size]`.

    The result is `[batch, channels, groups, size]`.
    """
    return gather.group_points(features, indices)


npu_group_points = group_points
"""The older name of `group_points`."""
