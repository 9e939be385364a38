"""Searches among points, by `TopK` over a table of every pair's distance."""

import math

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import square_of
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    arange,
    concat,
    constant,
    fixed,
    full,
    given,
    op,
    run,
    run_all,
    where,
)
from compat.backends.onnx.points._tables import (
    filled_with_the_first,
    first_flagged,
    least,
    own_samples,
)

_LARGEST = torch.finfo(torch.float32).max


def _square_distances(xyz: Tensor, centres: Tensor) -> Value:
    """Return `[batch, centres, points]`, where stacked clouds are a batch of one.

    A matrix product would lose small distances.
    """
    points, own = (given(x) if x.dim() == 3 else given(x)[None] for x in (xyz, centres))
    offsets = [
        points[:, None, :, axis] - own[:, :, None, axis] for axis in range(fixed(xyz.shape[-1]))
    ]
    first, *others = (offset * offset for offset in offsets)
    return sum(others, first)


def _nearest(xyz: Tensor, centres: Tensor, count: int) -> tuple[Value, Value]:
    """Return the nearest points' squared distances, and their indices, which are 0 past the end."""
    squares = _square_distances(xyz, centres)
    ranks, places = least(where(squares < _LARGEST, squares, _LARGEST), count)
    padded = concat([squares, full(math.inf, squares.size(0), squares.size(1), count)], 2)
    return padded.take_along(places, 2), where(ranks < math.inf, places, 0)


def _in_shells(squares: Value, min_radius: float, max_radius: float) -> Value:
    low, high = (square_of(radius, torch.float32) for radius in (min_radius, max_radius))
    is_inside = squares < high
    return is_inside & ((squares >= low) | squares.eq(0)) if low > 0 else is_inside


def _within_samples(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor
) -> Value:
    """Return the squared distances of stacked clouds, which are infinite across samples."""
    (starts, ends), rows = own_samples(point_counts, centre_counts), arange(given(xyz).size(0))
    return where((rows >= starts) & (rows < ends), _square_distances(xyz, centres), math.inf)


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    is_inside = _in_shells(_square_distances(xyz, centres), min_radius, max_radius)
    indices = filled_with_the_first(*first_flagged(is_inside, count), 0)
    return run(indices, (*centres.shape[:2], count), torch.int32)


@backend.kernel("stacked_ball_query")
def stacked_ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    squares = _within_samples(xyz, centres, point_counts, centre_counts)
    rows, is_found = first_flagged(_in_shells(squares, min_radius, max_radius), count)
    starts, _ = own_samples(point_counts, centre_counts)
    indices = filled_with_the_first(rows - starts, is_found, constant([-1] + [0] * (count - 1)))
    return run(indices[0], (centres.shape[0], count), torch.int32)


@backend.kernel("stacked_radius")
def stacked_radius(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    radius: float,
    count: int,
) -> Tensor:
    squares = _within_samples(xyz, centres, point_counts, centre_counts)
    rows, is_found = first_flagged(squares < radius * radius, count)
    return run(where(is_found, rows, -1)[0], (centres.shape[0], count), torch.int32)


@backend.kernel("stacked_knn")
def stacked_knn(
    xyz: Tensor, centres: Tensor, point_counts: Tensor, centre_counts: Tensor, k: int
) -> tuple[Tensor, ...]:
    table = _within_samples(xyz, centres, point_counts, centre_counts)
    squares, rows = (each[0] for each in least(where(table < math.inf, table, math.inf), k))
    shape = centres.shape[0], k
    return run_all(
        Result(where(squares < math.inf, rows, -1), shape, torch.int32), Result(squares, shape)
    )


@backend.kernel("knn")
def knn(xyz: Tensor, centres: Tensor, k: int) -> Tensor:
    indices = _nearest(xyz, centres, k)[1].permute(0, 2, 1)
    return run(indices, (centres.shape[0], k, centres.shape[1]), torch.int32)


@backend.kernel("three_nn")
def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, ...]:
    (squares, indices), shape = _nearest(source, target, 3), (*target.shape[:2], 3)
    distances = Result(op("Sqrt", squares), shape, target.dtype)
    return run_all(distances, Result(indices, shape, torch.int32))


@backend.kernel("chamfer_distance")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, ...]:
    squares, indices = [], []
    for own, others in ((xyz1, xyz2), (xyz2, xyz1)):
        square, index = (value[..., 0] for value in _nearest(others, own, 1))
        squares.append(
            Result(where(given(others).size(1) > 0, square, 0.0), own.shape[:2], own.dtype)
        )
        indices.append(Result(index, own.shape[:2], torch.int32))
    return run_all(*squares, *indices)
