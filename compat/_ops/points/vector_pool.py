"""PV-RCNN++'s vector pools, which cut the space around each centre into a grid of cells.

Samples are stacked: their points `[points, 3]` lie one after another, as do their centres, and two
counts `[batch]` say how many each has. Indices are int32, and count from the first of all points.
A neighbourhood is a ball or a cube with its surface, and holds no point at a distance of NaN.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.limits import MAX_BINS, check_pairs, check_product, check_values
from compat._ops._checks.points import check_indices, check_runs, stacked_counts
from compat._ops._checks.settings import positive_length, whole_number
from compat._ops._checks.tensors import check_floats, check_integer, check_same_device, check_shape
from compat._ops.points._clouds import draw_clouds
from compat._ops.points._stacks import check_stacks, draw_stacks, host_counts
from compat._ops.sparse import per_axis
from compat.backends._shared.scatter.row_sums import weighted_row_sums
from compat.dispatch import Draw, Form, Op

_SIZES, _CENTRE_SIZES = [40, 0, 7, 21], [6, 2, 0, 9]


def _checked_search(
    xyz: Tensor, centres: Tensor, counts: Tensor, centre_counts: Tensor, reach: float, most: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, float, int]:
    """Return the arguments that both searches' kernels take, with the counts on the host."""
    check_stacks(3, support_xyz=xyz, new_xyz=centres)
    sizes = stacked_counts("xyz_batch_cnt", counts, len(xyz), "batch")
    centre_sizes = stacked_counts("new_xyz_batch_cnt", centre_counts, len(centres), len(sizes))
    check_pairs("the search", max(sizes, default=0), len(centres))
    reach, most = positive_length("max_neighbour_distance", reach), whole_number("nsample", most)
    return (
        xyz.detach(),
        centres.detach(),
        host_counts(sizes),
        host_counts(centre_sizes),
        reach,
        most,
    )


_neighbours = Op[tuple[Tensor, Tensor]](
    "stacked_neighbours",
    Form(
        "xyz[points Axes] centres[centres Axes] point_counts[batch] centre_counts[batch] "
        "-> [members] [centres]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_neighbours.define(
    {
        "cube": lambda draw: (*draw_stacks(_SIZES, _CENTRE_SIZES, draw), 0.9, 1000, False),
        "capped_ball": lambda draw: (*draw_stacks(_SIZES, _CENTRE_SIZES, draw), 1.4, 4, True),
        "empty": lambda draw: (*draw_stacks([5], [0], draw), 1.0, 3, False),
    }
)
def stacked_neighbours(
    support_xyz: Tensor,
    new_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz_batch_cnt: Tensor,
    max_neighbour_distance: float,
    nsample: int,
    ball: bool,
) -> tuple[Tensor, Tensor]:
    """List the first `nsample` points of each centre's neighbourhood, in their own order.

    Returns:
        The centres' lists, one after another, as `[members]`, and their lengths, `[centres]`.
    """
    search = _checked_search(
        support_xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt, max_neighbour_distance, nsample
    )
    return _neighbours.dispatch(*search, bool(ball))


def _lists_sample(lengths: list[int], draw: Draw) -> tuple[Any, ...]:
    xyz = draw_clouds(30, 0, draw)[0][0]
    targets = draw.floats(draw.raw_normal(len(lengths), 5, 3), grad=False)
    sizes = torch.tensor(lengths, dtype=torch.int32, device=draw.device)
    return xyz, targets, draw.integers(30, 40).int(), draw.integers(20, len(lengths)).int(), sizes


_among = Op[tuple[Tensor, Tensor]](
    "three_nn_among",
    Form(
        "xyz[points Axes] targets[centres Cells Axes] members[members] starts[centres] "
        "lengths[centres] -> [centres Cells Three] [centres Cells Three]",
        cut="centres",
        positions="xyz targets",
        picks=True,
    ),
)


@_among.define(
    {
        "long": partial(_lists_sample, [9, 20, 14]),
        "short": partial(_lists_sample, [4, 0, 1, 2, 3]),
        "empty": partial(_lists_sample, []),
    }
)
def three_nn_among(
    support_xyz: Tensor, targets: Tensor, members: Tensor, starts: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each target's three nearest points, of those in its centre's list.

    Args:
        support_xyz: `[points, 3]`.
        targets: The middles of each centre's cells, `[centres, cells, 3]`.
        members: The lists of points, `[members]`.
        starts: Where each centre's list starts, `[centres]`.
        lengths: How long it is, `[centres]`.

    Returns:
        Squared distances in the targets' dtype, without a gradient, and indices, both
        `[centres, cells, 3]`. The nearest is first, and of equals the earlier in the list. With
        fewer than three at a finite distance, the nearest stands in for the rest. With none, they
        are -1 and infinitely far.
    """
    check_floats("support_xyz", support_xyz, "points", 3)
    check_floats("new_xyz_grid_centers", targets, "centres", "cells", 3)
    check_shape("stack_neighbor_idxs", members, "members")
    for column in (starts, lengths):
        check_integer("start_len", column)
        check_shape("start_len", column, len(targets))
    check_same_device(
        support_xyz=support_xyz,
        new_xyz_grid_centers=targets,
        stack_neighbor_idxs=members,
        start_len=starts,
        lengths=lengths,
    )
    check_indices("stack_neighbor_idxs", members, len(support_xyz))
    check_runs("start_len", starts, lengths, "stack_neighbor_idxs", len(members))
    return _among.dispatch(support_xyz.detach(), targets.detach(), members, starts, lengths)


def _pool_sample(centre_sizes: list[int], settings: tuple[Any, ...], draw: Draw) -> tuple[Any, ...]:
    return draw.normal(3, sum(_SIZES)).t(), *draw_stacks(_SIZES, centre_sizes, draw), *settings


_pool = Op[tuple[Tensor, Tensor, Tensor, Tensor]](
    "vector_pool",
    Form(
        "features[points Channels] xyz[points Axes] centres[centres Axes] point_counts[batch] "
        "centre_counts[batch] -> [centres Cells Channels] [centres Cells Axes] [centres Cells] "
        "[members Three]",
        pairs="points centres",
        positions="xyz centres",
        picks=True,
    ),
)


@_pool.define(
    {
        "sums": partial(_pool_sample, _CENTRE_SIZES, (1.1, 1000, False, (2, 3, 2), False)),
        "capped": partial(_pool_sample, _CENTRE_SIZES, (1.4, 5, True, (2, 1, 2), False)),
        "firsts": partial(_pool_sample, _CENTRE_SIZES, (1.3, 4, False, (3, 2, 2), True)),
        "empty": partial(_pool_sample, [0] * 4, (1.0, 4, False, (2, 2, 2), True)),
    }
)
def vector_pool(
    support_features: Tensor,
    support_xyz: Tensor,
    new_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz_batch_cnt: Tensor,
    max_neighbour_distance: float,
    nsample: int,
    ball: bool,
    num_grid: Sequence[int],
    first_only: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Add up the points in each cell of each centre's neighbourhood.

    The cube around a centre is cut into `num_grid` cells along x, y and z, numbered with z fastest.
    A point on one of its three far faces gets the number that one more cell there would have, or
    the last one if that is too large.

    Args:
        support_features: `[points, channels]`, which alone gets a gradient.
        support_xyz: `[points, 3]`.
        new_xyz: `[centres, 3]`.
        xyz_batch_cnt: Each sample's number of points.
        new_xyz_batch_cnt: Each sample's number of centres.
        max_neighbour_distance: Half of the cube's side.
        nsample: A centre takes points in their own order, until it has this many.
        ball: Whether it takes only those in the ball that fits the cube.
        num_grid: The numbers of cells.
        first_only: Whether a cell refuses all points after its first.

    Returns:
        The sums of the features, `[centres, cells, channels]`, and of the offsets from the centre,
        `[centres, cells, 3]`, both in the features' dtype; the numbers of points,
        `[centres, cells]`; and each member's (point, centre, cell), `[members, 3]`, sorted by
        centre, cell and point.
    """
    search = _checked_search(
        support_xyz, new_xyz, xyz_batch_cnt, new_xyz_batch_cnt, max_neighbour_distance, nsample
    )
    check_floats("support_features", support_features, len(support_xyz), "channels")
    check_same_device(support_xyz=support_xyz, support_features=support_features)
    grid = per_axis("num_grid", num_grid, 3, 1)
    check_product("num_grid", grid, "cells", MAX_BINS)
    check_values("the pooled features", len(new_xyz), math.prod(grid), support_features.shape[1])
    return _pool.dispatch(support_features, *search, bool(ball), grid, bool(first_only))


def fold_channels(features: Tensor, channels: int, last_only: bool) -> Tensor:
    """Cut the rows of `features` into blocks of `channels`, and return their sum or the last."""
    if features.shape[1] == channels:
        return features
    blocks = features.reshape(len(features), features.shape[1] // channels, channels)
    return blocks[:, -1] if last_only else blocks.sum(1)


def vector_pool_gradient(grad: Tensor, counts: Tensor, members: Tensor, points: int) -> Tensor:
    """Return the features' gradient, `[points, channels]`, given that of the cells' means.

    `grad` is `[centres, cells, channels]`. `counts` and `members` are `vector_pool`'s.
    """
    check_integer("grouped_idxs", members)
    check_shape("grouped_idxs", members, "members", 3)
    check_same_device(grad_new_features=grad, point_cnt_of_grid=counts, grouped_idxs=members)
    ends = torch.tensor([points, *counts.shape], device=members.device)
    if len(strays := members[((members < 0) | (members >= ends)).any(1)]):
        raise ValueError(
            f"grouped_idxs holds {strays[0].tolist()}, outside the {ends.tolist()} "
            "points, centres and cells"
        )
    rows, order = members[:, 0].long().sort(stable=True)
    cells = (members[:, 1].long() * counts.shape[1] + members[:, 2]).index_select(0, order)
    table = widen(grad).flatten(0, 1)
    shares = 1 / counts.flatten().index_select(0, cells).clamp(min=1).to(table.dtype)
    return weighted_row_sums(table, cells[:, None], shares[:, None], rows, points).to(grad.dtype)
