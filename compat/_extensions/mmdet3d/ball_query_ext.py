"""mmdet3d's search for the first points in a ball or a shell."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._ops._checks.tensors import check_floats
from compat._ops.points.search import ball_query

__all__ = ["ball_query_wrapper"]


def ball_query_wrapper(
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
) -> int:
    """Fill `idx`, `[b, m, nsample]`, with the first points between the two radii, and return 1.

    A point at the centre itself always counts. A short row is padded with its first point, and one
    that has none with 0.
    """
    check_floats("new_xyz", new_xyz, b, m, 3)
    check_floats("xyz", xyz, b, n, 3)
    fill(idx=(idx, ball_query(xyz, new_xyz, min_radius, max_radius, nsample)))
    return 1
