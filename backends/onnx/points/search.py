"""Searches among points, by `TopK` over a table of every pair's distance."""

import math

import torch
from torch import Tensor

from compat.backends._shared.points.pairs import square_of
from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Result,
    Value,
    concat,
    fixed,
    full,
    given,
    op,
    ops,
    run,
    run_all,
    vector,
    where,
)

_LARGEST = torch.finfo(torch.float32).max


def _square_distances(xyz: Tensor, centres: Tensor) -> Value:
    """Return `[batch, centres, points]`. A matrix product would lose small distances."""
    points, own = given(xyz), given(centres)
    offsets = [
        points[:, None, :, axis] - own[:, :, None, axis] for axis in range(fixed(xyz.shape[2]))
    ]
    first, *others = (offset * offset for offset in offsets)
    return sum(others, first)


def _least(table: Value, count: int) -> list[Value]:
    """Return each row's `count` least values and their places. A short row ends in infinities."""
    filled = concat([table, full(math.inf, table.size(0), table.size(1), count)], 2)
    return ops("TopK", filled, vector(count), dtypes=[torch.float32, torch.int64], largest=0)


def _nearest(xyz: Tensor, centres: Tensor, count: int) -> tuple[Value, Value]:
    """Return the nearest points' squared distances, and their indices, which are 0 past the end."""
    squares = _square_distances(xyz, centres)
    ranks, places = _least(where(squares < _LARGEST, squares, _LARGEST), count)
    padded = concat([squares, full(math.inf, squares.size(0), squares.size(1), count)], 2)
    return padded.take_along(places, 2), where(ranks < math.inf, places, 0)


@backend.kernel("ball_query")
def ball_query(
    xyz: Tensor, centres: Tensor, min_radius: float, max_radius: float, count: int
) -> Tensor:
    squares = _square_distances(xyz, centres)
    low, high = (square_of(radius, torch.float32) for radius in (min_radius, max_radius))
    is_inside = squares < high
    if low > 0:
        is_inside = is_inside & ((squares >= low) | squares.eq(0))
    ranks, places = _least(where(is_inside, 0.0, math.inf), count)
    is_found = ranks < math.inf
    indices = where(is_found, places, where(is_found[..., :1], places[..., :1], 0))
    return run(indices, (*centres.shape[:2], count), torch.int32)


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
