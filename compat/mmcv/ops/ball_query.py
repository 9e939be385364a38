"""The search for the points that lie within a radius of each centre."""

from torch import Tensor

from compat._ops.points import search as point_search
from compat.mmcv.ops._function import Function, applied

__all__ = ["BallQuery", "ball_query"]


@applied
def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """Return the indices of the first points that lie within a radius of each centre.

    A point counts if `min_radius <= distance < max_radius`, or if its distance is 0. Points are
    taken in the order of their indices, not of their distances, and a short row is padded with its
    first index.

    Given both counts, the samples are stacked. They then lie one after another without a batch
    axis, and may differ in size.

    Args:
        min_radius: The least distance, which is 0 or more.
        max_radius: The distance that a point must stay below.
        sample_num: The number of indices for each centre.
        xyz: The points, `[batch, points, 3]`, or `[points, 3]` if stacked.
        center_xyz: The centres, `[batch, centres, 3]`, or `[centres, 3]` if stacked.
        xyz_batch_cnt: The number of points in each stacked sample, `[batch]` in int32 or int64.
        center_xyz_batch_cnt: The number of centres in each stacked sample, likewise.

    Returns:
        `[batch, centres, sample_num]` in int32, where an empty ball's row is zeros. If stacked, it
        is `[centres, sample_num]`, an index counts from its own sample's first point, and an empty
        ball's row is -1 and then zeros.
    """
    ball = min_radius, max_radius, sample_num
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        return point_search.ball_query(xyz, center_xyz, *ball)
    return point_search.stacked_ball_query(
        xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, *ball
    )


class BallQuery(Function):
    """The autograd function whose `apply` is `ball_query`."""

    apply = staticmethod(ball_query)
