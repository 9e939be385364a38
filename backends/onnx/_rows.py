"""Sorts, counts and reduces the rows of a graph's values."""

import math

import torch

from compat.backends.onnx._graph import Value, arange, concat, constant, full, loop, op, ops, where


def best_first(scores: Value) -> Value:
    """Return a vector's rows by falling score, NaN first. Of equal scores, the lower is first."""
    if scores.dtype == torch.float32:
        scores = where(op("IsNaN", scores), math.inf, scores)
    return ops("TopK", scores, scores.shape(), dtypes=[scores.dtype, torch.int64], axis=0)[1]


def running_totals(values: Value, axis: int = 0) -> Value:
    """Return the sums up to and with each place along an axis."""
    return op("CumSum", values, constant(axis))


def reduced_into(target: Value, rows: Value, updates: Value, reduction: str) -> Value:
    """Return `target` with each row of `updates` joined to one of its rows, which may repeat.

    `rows` broadcasts to `updates`, and `reduction` is "add", "mul", "max" or "min".
    """
    # onnxruntime's threads race in `ScatterND` wherever two updates meet.
    places = op("Expand", rows, updates.shape())
    return op("ScatterElements", target, places, updates, axis=0, reduction=reduction)


def runs_of(counts: Value) -> tuple[Value, Value]:
    """Return each element's run and its place there, for runs of these lengths laid end to end."""
    ends, total = running_totals(counts), counts.sum(0)
    marks = reduced_into(full(0, total + 1), ends, full(1, counts.size(0)), "add")
    runs = running_totals(marks[:total])
    return runs, arange(total) - (ends - counts).take(runs)


def as_one_row(*values: Value) -> list[Value]:
    """Return the values broadcast against one another, and each flattened."""
    shape = sum((value.float() for value in values[1:]), values[0].float()).shape()
    return [op("Expand", value, shape).flatten() for value in values]


def sorted_into_runs(keys: Value) -> tuple[Value, Value, Value]:
    """Return the order of a stable sort, and each sorted key's run of equals and place in it."""
    ordered, order = ops("TopK", keys, keys.shape(), dtypes=[keys.dtype, torch.int64], largest=0)
    is_first = ~ordered.eq(concat([ordered[:1] - 1, ordered[:-1]]))
    runs = running_totals(is_first.long()) - 1
    return order, runs, arange(keys.size(0)) - is_first.nonzero().take(runs)


def unsuppressed(hits: Value, count: Value) -> Value:
    """Return those of `count` rows that stay, where `hits`, `[2, pairs]`, say which suppress which.

    It keeps what no kept row hits, again and again until nothing changes.
    """

    def settle(_: Value, kept: Value, has_changed: Value) -> list[Value]:
        blows = reduced_into(full(0.0, count), hits[1], kept.take(hits[0]), "add")
        now = blows.eq(0).float()
        return [now, (~now.eq(kept)).any(0)]

    first = [full(1.0, count), constant(True)]
    kept, _ = loop(count, first, settle, lambda kept, has_changed: has_changed)
    return (kept > 0).nonzero()
