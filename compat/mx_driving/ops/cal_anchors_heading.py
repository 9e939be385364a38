"""The headings along anchor trajectories, under mx_driving's names."""

from torch import Tensor

from compat._ops.points.paths import path_headings
from compat._shared.function import Function

__all__ = ["CalAnchorsHeading", "cal_anchors_heading"]


def cal_anchors_heading(anchors: Tensor, origin_pos: Tensor | None = None) -> Tensor:
    """Return the angle of each step of trajectories, as `[batch, anchors, steps]`.

    `anchors` is `[batch, anchors, steps, 2]`, and they start from `origin_pos`, `[batch, 2]`, or
    from 0. As in mx_driving, only a step that gains over 0.1 in x or in y has an angle of its own.
    Any other repeats the angle before it, which at the start is 0.
    """
    return path_headings(anchors, origin_pos)


class CalAnchorsHeading(Function):
    """The class form of `cal_anchors_heading`, which is called through `apply`."""

    apply = staticmethod(cal_anchors_heading)
