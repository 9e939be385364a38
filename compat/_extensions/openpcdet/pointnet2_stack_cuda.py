"""OpenPCDet's PointNet++ ops, voxel query and vector pools, on samples of different sizes.

The samples' rows lie one after another, in clouds `[points, 3]` and features `[points, channels]`,
and each `*_batch_cnt`, `[batch]`, says how many a sample has. The sizes that lead an entry's
arguments must be those of its tensors. Gradients are added to what their buffer holds.
"""

import math

import torch
from torch import Tensor

from compat._base.exporting import is_exporting_to_onnx, refuse_onnx
from compat._extensions.openpcdet._buffers import add_gradient, add_to, check_buffer, fill
from compat._extensions.openpcdet.pointnet2_batch_cuda import (
    farthest_point_sampling_wrapper,
    furthest_point_sampling_wrapper,
)
from compat._ops._checks.limits import MAX_COUNT
from compat._ops._checks.memory import check_apart
from compat._ops._checks.settings import check_choice, positive_length, whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_shape
from compat._ops.points._stacks import own_samples
from compat._ops.points.group_rows import (
    group_rows,
    group_rows_in_parts,
    interpolate_rows,
    rows_in_stack,
    ungroup_rows,
)
from compat._ops.points.search import stacked_ball_query, stacked_knn
from compat._ops.points.thread_order import stacked_furthest_by_threads
from compat._ops.points.vector_pool import (
    fold_channels,
    stacked_neighbours,
    three_nn_among,
    vector_pool,
    vector_pool_gradient,
)
from compat._ops.points.voxel_query import voxel_query

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]

_LONGEST_LIST = 1000  # The CUDA kernel's array holds so many neighbours.
_BALL = 1  # Any other `neighbor_type` is a cube.
_AVERAGE, _FIRST = 0, 1


def ball_query_wrapper(
    b: int,
    m: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    idx: Tensor,
) -> int:
    """Fill `idx`, `[m, nsample]`, with the first points nearer than `radius`, and return 1.

    They count from their sample's start. A short row is padded with its first point, and one that
    has none is -1 and then zeros.
    """
    check_floats("new_xyz", new_xyz, m, 3)
    check_floats("xyz", xyz, "points", 3)
    names, counts = ("xyz_batch_cnt", "new_xyz_batch_cnt"), (xyz_batch_cnt, new_xyz_batch_cnt)
    check_shape(names[0], xyz_batch_cnt, b)
    radius, nsample = positive_length("radius", radius), whole_number("nsample", nsample)
    fill(idx=(idx, stacked_ball_query(xyz, new_xyz, *counts, 0, radius, nsample, names)))
    return 1


def voxel_query_wrapper(
    m: int,
    r1: int,
    r2: int,
    r3: int,
    nsample: int,
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> int:
    """Fill `idx`, `[m, nsample]`, with the first points within `radius` in a window, and return 1.

    The window lies around (sample, z, y, x) of `new_coords`, `[m, 4]`, in `point_indices`,
    `[batch, r1, r2, r3]`, which has each voxel's row of `xyz` or -1. Rows are padded as in
    `ball_query_wrapper`.
    """
    check_floats("new_xyz", new_xyz, m, 3)
    check_shape("point_indices", point_indices, "batch", r1, r2, r3)
    search = (z_range, y_range, x_range), radius, nsample
    fill(idx=(idx, voxel_query(xyz, new_xyz, new_coords, point_indices, *search)))
    return 1


def stack_farthest_point_sampling_wrapper(
    points: Tensor, temp: Tensor, xyz_batch_cnt: Tensor, idx: Tensor, num_sampled_points: Tensor
) -> int:
    """Fill `idx` with rows of `points`, by furthest-point sampling in each sample, and return 1.

    `num_sampled_points`, `[batch]`, says how many each gives. `temp`, `[points]`, is the CUDA
    kernel's scratch memory, and is neither read nor written.
    """
    check_floats("points", points, "points", 3)
    check_floats("temp", temp, points.shape[0])
    names = "xyz_batch_cnt", "num_sampled_points"
    fill(idx=(idx, stacked_furthest_by_threads(points, xyz_batch_cnt, num_sampled_points, names)))
    return 1


def group_points_wrapper(
    b: int,
    m: int,
    c: int,
    nsample: int,
    features: Tensor,
    features_batch_cnt: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    out: Tensor,
) -> int:
    """Fill `out`, `[m, c, nsample]`, with the features at `idx`, `[m, nsample]`, and return 1.

    An index counts from its sample's start. In a sample without points, index 0 gives zeros.
    """
    check_floats("features", features, "points", c)
    check_shape("idx", idx, m, nsample)
    check_shape("idx_batch_cnt", idx_batch_cnt, b)
    check_buffer("out", out, features, m, c, nsample)
    check_apart(out=out, features=features)  # It is read between the writes.
    rows = rows_in_stack(idx, idx_batch_cnt, features_batch_cnt, features.shape[0])
    if is_exporting_to_onnx():
        fill(out=(out, group_rows(features.detach(), rows)))
        return 1
    for part, grouped in group_rows_in_parts(features.detach(), rows):
        fill(out=(out[part], grouped))
    return 1


def group_points_grad_wrapper(
    b: int,
    m: int,
    c: int,
    n: int,
    nsample: int,
    grad_out: Tensor,
    idx: Tensor,
    idx_batch_cnt: Tensor,
    features_batch_cnt: Tensor,
    grad_features: Tensor,
) -> int:
    """Add the gradient of `group_points_wrapper` to `grad_features`, `[n, c]`, and return 1."""
    check_floats("grad_out", grad_out, m, c, nsample)
    check_shape("idx", idx, m, nsample)
    check_shape("idx_batch_cnt", idx_batch_cnt, b)
    check_buffer("grad_features", grad_features, grad_out, n, c)
    rows = rows_in_stack(idx, idx_batch_cnt, features_batch_cnt, n)
    add_to(grad_features=(grad_features, ungroup_rows(grad_out.detach(), rows, n)))
    return 1


def three_nn_wrapper(
    unknown: Tensor,
    unknown_batch_cnt: Tensor,
    known: Tensor,
    known_batch_cnt: Tensor,
    dist2: Tensor,
    idx: Tensor,
) -> None:
    """Fill `idx` and `dist2`, `[unknown, 3]`, with the three nearest rows of `known` and squares.

    Of equals the lower row is first. A neighbour that does not exist is the row at which its sample
    starts, infinitely far.
    """
    check_floats("unknown", unknown, "unknown", 3)
    check_floats("known", known, "known", 3)
    names = "known_batch_cnt", "unknown_batch_cnt"
    rows, squares = stacked_knn(known, unknown, known_batch_cnt, unknown_batch_cnt, 3, names)
    starts, _ = own_samples(known_batch_cnt.to(rows), unknown_batch_cnt.to(rows), unknown.shape[0])
    fill(dist2=(dist2, squares), idx=(idx, rows.where(squares < torch.inf, starts)))


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    """Fill `out`, `[targets, channels]`, with weighted sums of the rows `[targets, 3]`."""
    check_floats("features", features, "points", "channels")
    fill(out=(out, interpolate_rows(features.detach(), idx, weight)))


def three_interpolate_grad_wrapper(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    """Add the gradient of `three_interpolate_wrapper` to `grad_features`, `[points, channels]`."""
    check_floats("grad_out", grad_out, "targets", "channels")
    check_floats("grad_features", grad_features, "points", grad_out.shape[1])
    add_gradient("grad_features", grad_features, grad_out, interpolate_rows, idx, weight)


def query_stacked_local_neighbor_idxs_wrapper_stack(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    stack_neighbor_idxs: Tensor,
    start_len: Tensor,
    cumsum: Tensor,
    avg_length_of_neighbor_idxs: int,
    max_neighbour_distance: float,
    nsample: int,
    neighbor_type: int,
) -> int:
    """List the first points in the ball or the cube around each centre, and return 0.

    Args:
        support_xyz: The points.
        xyz_batch_cnt: Each sample's number of points.
        new_xyz: The centres.
        new_xyz_batch_cnt: Each sample's number of centres.
        stack_neighbor_idxs: It gets the lists, as rows of `support_xyz`, as far as there is room.
        start_len: `[centres, 2]`, which gets each list's start and length.
        cumsum: `[1]`, which holds the first list's start, and gets the last one's end.
        avg_length_of_neighbor_idxs: There is room for this many indices for each centre.
        max_neighbour_distance: The ball's radius, or half of the cube's side.
        nsample: The most points of a list, if it is positive. No list has over 1,000.
        neighbor_type: 1 for a ball, and anything else for a cube.
    """
    stack = support_xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt
    most = min(_most_points(nsample), _LONGEST_LIST)
    members, lengths = stacked_neighbours(
        *stack, max_neighbour_distance, most, neighbor_type == _BALL
    )
    average = whole_number("avg_length_of_neighbor_idxs", avg_length_of_neighbor_idxs, 0)
    room = _room("stack_neighbor_idxs", stack_neighbor_idxs, members, average * len(new_xyz))
    check_buffer("cumsum", cumsum, members, 1)
    start = whole_number("cumsum", cumsum.item(), 0, MAX_COUNT - len(members))
    starts = lengths.cumsum(0, dtype=torch.int32) - lengths + start
    written = room[start : start + len(members)]
    fill(
        stack_neighbor_idxs=(written, members[: len(written)]),
        start_len=(start_len, torch.stack([starts, lengths], 1)),
        cumsum=(cumsum, lengths.new_full((1,), start + len(members))),
    )
    return 0


def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    support_xyz: Tensor,
    new_xyz: Tensor,
    new_xyz_grid_centers: Tensor,
    new_xyz_grid_idxs: Tensor,
    new_xyz_grid_dist2: Tensor,
    stack_neighbor_idxs: Tensor,
    start_len: Tensor,
    m: int,
    num_total_grids: int,
) -> int:
    """Find the three nearest points of a centre's list for each of its cells, and return 0.

    The three `new_xyz_grid_*` are `[m, num_total_grids, 3]`. The last two get rows of `support_xyz`
    and squared distances. In a list of one or two, the nearest stands in for the rest. An empty
    list gives -1, infinitely far.
    """
    check_floats("new_xyz", new_xyz, m, 3)
    check_floats("new_xyz_grid_centers", new_xyz_grid_centers, m, num_total_grids, 3)
    check_shape("start_len", start_len, m, 2)
    lists = stack_neighbor_idxs, start_len[:, 0], start_len[:, 1]
    squares, rows = three_nn_among(support_xyz, new_xyz_grid_centers, *lists)
    fill(
        new_xyz_grid_idxs=(new_xyz_grid_idxs, rows),
        new_xyz_grid_dist2=(new_xyz_grid_dist2, squares),
    )
    return 0


def vector_pool_wrapper(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    support_features: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    new_features: Tensor,
    new_local_xyz: Tensor,
    point_cnt_of_grid: Tensor,
    grouped_idxs: Tensor,
    num_grid_x: int,
    num_grid_y: int,
    num_grid_z: int,
    max_neighbour_distance: float,
    use_xyz: int,
    num_max_sum_points: int,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
) -> int:
    """Add up the points in each cell of the cube around each centre, and return their number.

    Args:
        support_xyz: The points.
        xyz_batch_cnt: Each sample's number of points.
        support_features: `[points, blocks * channels]`.
        new_xyz: The centres.
        new_xyz_batch_cnt: Each sample's number of centres.
        new_features: `[centres, cells * channels]`, which gets the features' sums.
        new_local_xyz: `[centres, cells * 3]`, which gets the sums of the offsets from the centre.
        point_cnt_of_grid: `[centres, cells]`, which gets the numbers of points.
        grouped_idxs: `[rows, 3]`, which gets each (point, centre, cell), as far as there is room.
        num_grid_x: The number of cells along x.
        num_grid_y: The same along y.
        num_grid_z: The same along z.
        max_neighbour_distance: Half of the cube's side.
        use_xyz: If it is 0, `new_local_xyz` is left alone.
        num_max_sum_points: There is room for this many rows in `grouped_idxs`.
        nsample: The most points of a centre, if it is positive.
        neighbor_type: 1 takes only the points in the ball that fits the cube.
        pooling_type: 0 takes all of a cell's points, and adds up their blocks of channels. 1 takes
            the last block of its first point.
    """
    refuse_onnx("vector_pool")
    check_choice("pooling_type", pooling_type, (_AVERAGE, _FIRST))
    sides = {"num_grid_x": num_grid_x, "num_grid_y": num_grid_y, "num_grid_z": num_grid_z}
    grid = [whole_number(name, side) for name, side in sides.items()]
    check_floats("support_features", support_features, "points", "channels")
    channels = _cell_channels("new_features", new_features, math.prod(grid), support_features)
    features = fold_channels(support_features.detach(), channels, pooling_type == _FIRST)
    stack = support_xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt
    search = max_neighbour_distance, _most_points(nsample), neighbor_type == _BALL
    sums, offsets, counts, members = vector_pool(
        features, *stack, *search, grid, pooling_type == _FIRST
    )
    rows = whole_number("num_max_sum_points", num_max_sum_points, 0)
    written = _room("grouped_idxs", grouped_idxs, members, rows)[: len(members)]
    fill(
        new_features=(new_features, sums.flatten(1)),
        **({"new_local_xyz": (new_local_xyz, offsets.flatten(1))} if use_xyz else {}),
        point_cnt_of_grid=(point_cnt_of_grid, counts),
        grouped_idxs=(written, members[: len(written)]),
    )
    return len(members)


def vector_pool_grad_wrapper(
    grad_new_features: Tensor,
    point_cnt_of_grid: Tensor,
    grouped_idxs: Tensor,
    grad_support_features: Tensor,
) -> int:
    """Add to `grad_support_features` its gradient from that of the cells' means, and return 1.

    The arguments are as in `vector_pool_wrapper`. Each block of channels gets the same gradient,
    whatever the `pooling_type` was.
    """
    refuse_onnx("vector_pool")
    check_integer("point_cnt_of_grid", point_cnt_of_grid)
    check_shape("point_cnt_of_grid", point_cnt_of_grid, "centres", "cells")
    (centres, cells), total = point_cnt_of_grid.shape, grad_support_features
    check_floats("grad_new_features", grad_new_features, centres, "channels")
    check_buffer("grad_support_features", total, grad_new_features, "points", "channels")
    channels = _cell_channels("grad_new_features", grad_new_features, cells, total)
    grad = grad_new_features.detach().unflatten(1, (cells, channels))
    block = vector_pool_gradient(grad, point_cnt_of_grid, grouped_idxs, len(total))
    total.unflatten(1, (-1, channels)).detach().add_(block[:, None])
    return 1


def _most_points(nsample: int) -> int:
    return nsample if whole_number("nsample", nsample, -MAX_COUNT) > 0 else MAX_COUNT


def _room(name: str, buffer: Tensor, like: Tensor, rows: int) -> Tensor:
    """Return the first `rows` of a buffer for rows such as those of `like`."""
    check_buffer(name, buffer, like, "rows", *like.shape[1:])
    if len(buffer) < rows:
        raise ValueError(f"{name} is said to have room for {rows} rows, but has {len(buffer)}")
    return buffer[:rows]


def _cell_channels(name: str, pooled: Tensor, cells: int, features: Tensor) -> int:
    """Return how many channels each cell has in `pooled`, once they divide those of `features`."""
    check_floats(name, pooled, "centres", "channels")
    channels, rest = divmod(pooled.shape[1], cells) if cells else (0, 0)
    if rest or not channels or features.shape[1] % channels or not features.shape[1]:
        raise ValueError(
            f"{name} has {pooled.shape[1]} columns, but needs for each of {cells} cells a number "
            f"of channels that divides the points' {features.shape[1]}"
        )
    return channels
