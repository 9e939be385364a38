"""OpenPCDet's PointNet++ ops on batches whose samples have equally many points.

Clouds are `[batch, points, 3]`, and features are `[batch, channels, points]`. The sizes that lead
an entry's arguments must be those of its tensors. Gradients are added to what their buffer holds.
"""

from torch import Tensor

from compat._base.precision import widen
from compat._extensions.openpcdet._buffers import add_gradient, fill
from compat._ops._checks.settings import positive_length, whole_number
from compat._ops._checks.tensors import check_floats, check_shape
from compat._ops.points._indices import check_unless_deferred
from compat._ops.points.gather import gather_points, group_points, three_interpolate
from compat._ops.points.search import ball_query, three_nn
from compat._ops.points.thread_order import furthest_by_threads

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> int:
    """Fill `idx`, `[b, m, nsample]`, with the first points nearer than `radius`, and return 1.

    A short row is padded with its first point, and one that has none with 0.
    """
    check_floats("new_xyz", new_xyz, b, m, 3)
    check_floats("xyz", xyz, b, n, 3)
    ball = 0, positive_length("radius", radius), whole_number("nsample", nsample)
    fill(idx=(idx, ball_query(xyz, new_xyz, *ball)))
    return 1


def farthest_point_sampling_wrapper(
    b: int, n: int, m: int, points: Tensor, temp: Tensor, idx: Tensor
) -> int:
    """Fill `idx`, `[b, m]`, by furthest-point sampling from point 0, and return 1.

    `temp`, `[b, n]`, is the CUDA kernel's scratch memory. It is neither read nor written.
    """
    check_floats("points", points, b, n, 3)
    check_floats("temp", temp, b, n)
    check_shape("idx", idx, b, m)
    fill(idx=(idx, furthest_by_threads(points, m)))
    return 1


# Early releases, and their forks, spell it so.
furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


def gather_points_wrapper(
    b: int, c: int, n: int, npoints: int, points: Tensor, idx: Tensor, out: Tensor
) -> int:
    """Fill `out`, `[b, c, npoints]`, with the features at `idx`, `[b, npoints]`, and return 1."""
    check_floats("points", points, b, c, n)
    _check_idx(idx, points, n, b, npoints)
    fill(out=(out, gather_points(points.detach(), idx)))
    return 1


def gather_points_grad_wrapper(
    b: int, c: int, n: int, npoints: int, grad_out: Tensor, idx: Tensor, grad_points: Tensor
) -> int:
    """Add the gradient of `gather_points_wrapper` to `grad_points`, `[b, c, n]`, and return 1."""
    _check_idx(idx, grad_out, n, b, npoints)
    check_floats("grad_points", grad_points, b, c, n)
    add_gradient("grad_points", grad_points, grad_out, gather_points, idx)
    return 1


def group_points_wrapper(
    b: int, c: int, n: int, npoints: int, nsample: int, points: Tensor, idx: Tensor, out: Tensor
) -> int:
    """Fill `out`, `[b, c, npoints, nsample]`, with the features at `idx`, and return 1."""
    check_floats("points", points, b, c, n)
    _check_idx(idx, points, n, b, npoints, nsample)
    fill(out=(out, group_points(points.detach(), idx)))
    return 1


def group_points_grad_wrapper(
    b: int,
    c: int,
    n: int,
    npoints: int,
    nsample: int,
    grad_out: Tensor,
    idx: Tensor,
    grad_points: Tensor,
) -> int:
    """Add the gradient of `group_points_wrapper` to `grad_points`, `[b, c, n]`, and return 1."""
    _check_idx(idx, grad_out, n, b, npoints, nsample)
    check_floats("grad_points", grad_points, b, c, n)
    add_gradient("grad_points", grad_points, grad_out, group_points, idx)
    return 1


def three_nn_wrapper(
    b: int, n: int, m: int, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """Fill `idx` and `dist2`, `[b, n, 3]`, with the three nearest known points and their squares.

    Of equals the lower index is first. A neighbour that does not exist is point 0, infinitely far.
    """
    check_floats("unknown", unknown, b, n, 3)
    check_floats("known", known, b, m, 3)
    distances, indices = three_nn(widen(unknown.detach()), widen(known.detach()))
    fill(dist2=(dist2, distances.square()), idx=(idx, indices))


def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, points: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    """Fill `out`, `[b, c, n]`, with the features at `idx`, `[b, n, 3]`, summed by `weight`."""
    check_floats("points", points, b, c, m)
    _check_idx(idx, points, m, b, n, 3)
    fill(out=(out, three_interpolate(points.detach(), idx, weight.detach())))


def three_interpolate_grad_wrapper(
    b: int,
    c: int,
    n: int,
    m: int,
    grad_out: Tensor,
    idx: Tensor,
    weight: Tensor,
    grad_points: Tensor,
) -> None:
    """Add the gradient of `three_interpolate_wrapper` to `grad_points`, `[b, c, m]`."""
    _check_idx(idx, grad_out, m, b, n, 3)
    check_floats("grad_points", grad_points, b, c, m)
    add_gradient("grad_points", grad_points, grad_out, three_interpolate, idx, weight)


def _check_idx(idx: Tensor, features: Tensor, points: int, *shape: int) -> None:
    check_shape("idx", idx, *shape)
    check_unless_deferred("idx", idx, features, points)
