"""The points near each centre."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function

__all__ = ["BallQuery", "ball_query"]


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """With both counts, the samples are stacked, and the row of an empty ball starts with -1."""
    ball = min_radius, max_radius, sample_num
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return point_search.ball_query(xyz, center_xyz, *ball)
    return point_search.stacked_ball_query(
        xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, *ball
    )


class BallQuery(Function):
    apply = staticmethod(ball_query)
