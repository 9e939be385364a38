"""Graphs for the steps of definitions that are no ops, and that an exporter cannot write itself."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat.backends.onnx._graph import (
    Result,
    arange,
    given,
    maximum,
    number,
    op,
    run,
    run_all,
    where,
)
from compat.backends.onnx._rows import runs_of, unsuppressed

_DOUBLINGS = 16


def runs(lengths: Tensor, total: int | None = None) -> tuple[Tensor, ...]:
    """Return each element's run and its place there, for runs of these lengths laid end to end."""
    shape = ["elements" if total is None else total]
    return run_all(*(Result(each, shape) for each in runs_of(given(lengths).long())))


def survivors(hits: Tensor) -> Tensor:
    """Return the rows that stay, where `hits[i, j]` says that i would suppress a later j."""
    table = given(hits)
    rows = arange(table.size(0))
    pairs = op("NonZero", table & (rows[:, None] < rows), dtype=torch.int64)
    return run(unsuppressed(pairs, table.size(0)), ["kept"])


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `x.reshape(shape)`, in which `dynamo=False` would misread a size of 0."""
    return run(given(x).reshape(*map(number, shape)), shape, x.dtype)


def running_maximum(x: Tensor, axis: int) -> Tensor:
    """Return `x.cummax(axis).values`, by doubling the reach. Past 65,536 places the graph fails."""
    value = given(x)
    places = arange(value.size(axis))
    places = where(places < 2**_DOUBLINGS, places, 2 * value.size(axis))
    for step in range(_DOUBLINGS):
        value = maximum(value, value.take((places - 2**step).clamp(0), axis))
    return run(value, x.shape, x.dtype)
