"""mmdet3d's furthest-point sampling, by places or by a table of distances."""

from torch import Tensor

from compat._extensions.openpcdet._buffers import fill
from compat._extensions.openpcdet.pointnet2_batch_cuda import furthest_point_sampling_wrapper
from compat._ops._checks.tensors import check_floats, check_shape
from compat._ops.points.thread_order import furthest_in_table_by_threads

__all__ = ["furthest_point_sampling_with_dist_wrapper", "furthest_point_sampling_wrapper"]


def furthest_point_sampling_with_dist_wrapper(
    b: int, n: int, m: int, points: Tensor, temp: Tensor, idx: Tensor
) -> int:
    """Fill `idx`, `[b, m]`, by the distances in `points`, `[b, n, n]`, and return 1.

    `temp`, `[b, n]`, is the CUDA kernel's scratch memory. It is neither read nor written.
    """
    check_floats("points", points, b, n, n)
    check_floats("temp", temp, b, n)
    check_shape("idx", idx, b, m)
    fill(idx=(idx, furthest_in_table_by_threads(points, m)))
    return 1
