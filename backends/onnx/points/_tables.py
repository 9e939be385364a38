"""Picks from tables whose last axis runs over points, and finds the samples of stacked rows."""

import math

import torch
from torch import Tensor

from compat.backends.onnx._graph import Value, concat, full, given, ops, vector, where
from compat.backends.onnx._rows import running_totals, runs_of


def least(table: Value, count: int) -> list[Value]:
    """Return the `count` least of `[batch, centres, points]` in each row, and their places.

    A short row ends in infinities.
    """
    filled = concat([table, full(math.inf, table.size(0), table.size(1), count)], 2)
    return ops("TopK", filled, vector(count), dtypes=[torch.float32, torch.int64], largest=0)


def first_flagged(flags: Value, count: int) -> tuple[Value, Value]:
    """Return the places of each row's first `count` flags, and which of them exist."""
    ranks, places = least(where(flags, 0.0, math.inf), count)
    return places, ranks < math.inf


def filled_with_the_first(indices: Value, is_found: Value, none: "Value | int") -> Value:
    """Pad each short row with its first index, and put `none` in a row without any."""
    return where(is_found, indices, where(is_found[..., :1], indices[..., :1], none))


def own_samples(point_counts: Tensor, centre_counts: Tensor) -> tuple[Value, Value]:
    """Return the first row of each centre's sample, and the row after its last, `[centres, 1]`."""
    sizes, samples = given(point_counts).long(), runs_of(given(centre_counts).long())[0][:, None]
    ends = running_totals(sizes)
    return (ends - sizes).take(samples), ends.take(samples)
