"""The vector pools' searches in C++."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.pairs import widen_both
from compat.backends._shared.points.vector_pool import sum_members
from compat.backends.cpu import backend
from compat.backends.cpu._native import dense, native


def _any_length(like: Tensor, *columns: int) -> Tensor:
    return like.new_empty(torch.library.get_ctx().new_dynamic_size(), *columns, dtype=torch.int32)


def _fake_lists(centres: Tensor) -> tuple[Tensor, Tensor]:
    return _any_length(centres), centres.new_empty(centres.shape[0], dtype=torch.int32)


@backend.kernel("stacked_neighbours")
@library_op("stacked_neighbours", fake=_fake_lists)
def stacked_neighbours(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    reach: float,
    most: int,
    ball: bool,
) -> tuple[Tensor, Tensor]:
    stack = dense(*widen_both(xyz, centres), point_counts, centre_counts)
    members, lengths, _ = native().stacked_neighbours(*stack, reach, most, ball)
    return members, lengths


@backend.kernel("three_nn_among")
def three_nn_among(
    xyz: Tensor, targets: Tensor, members: Tensor, starts: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    lists = members.int(), starts.long(), lengths.long()
    squares, indices = _three_nearest(*widen_both(xyz, targets), *lists)
    return squares.to(targets.dtype), indices


def _fake_nearest(targets: Tensor) -> tuple[Tensor, Tensor]:
    return targets.new_empty(targets.shape), targets.new_empty(targets.shape, dtype=torch.int32)


@library_op("three_nn_among", fake=_fake_nearest)
def _three_nearest(
    xyz: Tensor, targets: Tensor, members: Tensor, starts: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    squares, indices = native().three_nn_among(*dense(xyz, targets, members, starts, lengths))
    return squares, indices


@backend.kernel("vector_pool")
def vector_pool(
    features: Tensor,
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    reach: float,
    most: int,
    ball: bool,
    grid: tuple[int, ...],
    first_only: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    stack = xyz, centres, point_counts, centre_counts
    members = _cell_members(*stack, reach, most, ball, grid, first_only)
    return sum_members(features, xyz, centres, members, math.prod(grid))


@library_op("cell_members", fake=lambda centres: _any_length(centres, 3))
def _cell_members(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    reach: float,
    most: int,
    ball: bool,
    grid: Sequence[int],
    first_only: bool,
) -> Tensor:
    stack = dense(*widen_both(xyz, centres), point_counts, centre_counts)
    members, _ = native().cell_members(*stack, reach, most, ball, grid, first_only)
    return members
