"""Furthest-point sampling, with one round of a `Loop` for each choice."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import (
    Value,
    arange,
    concat,
    full,
    given,
    loop,
    number,
    op,
    run,
    where,
)
from compat.backends.onnx._rows import running_totals, runs_of


@backend.kernel("furthest_point_sample")
def furthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    chosen = _furthest_in_clouds(given(xyz), number(count))
    return run(chosen, (xyz.shape[0], count), torch.int32)


@backend.kernel("furthest_point_sample_with_dist")
def furthest_point_sample_with_dist(table: Tensor, count: int) -> Tensor:
    rows = given(table)
    batch, points = rows.size(0), rows.size(1)
    diagonal = rows.take_along(arange(points)[:, None].expand(batch, 1, 1), 2)[:, :, 0]

    def distances_from(last: Value) -> Value:
        return rows.take_along(last[:, None].expand(1, 1, points), 1)[:, 0]

    chosen = _furthest(distances_from, diagonal.is_finite(), number(count))
    return run(chosen, (table.shape[0], count), torch.int32)


@backend.kernel("stacked_furthest_point_sample")
def stacked_furthest_point_sample(xyz: Tensor, point_counts: Tensor, pick_counts: Tensor) -> Tensor:
    points, sizes, picks = given(xyz), given(point_counts).long(), given(pick_counts).long()
    longest, count = (concat([each, full(1, 1)]).amax(0) for each in (sizes, picks))
    starts, places = running_totals(sizes) - sizes, arange(longest)
    # The samples become a batch, which is padded with points that are never chosen.
    rows = where(places < sizes[:, None], starts[:, None] + places, points.size(0))
    clouds = concat([points, full(math.nan, 1, points.size(1))]).take(rows)
    chosen, (samples, turns) = _furthest_in_clouds(clouds, count), runs_of(picks)
    found = chosen.flatten().take(samples * count + turns) + starts.take(samples)
    return run(found, ["picks"], torch.int32)


def _furthest_in_clouds(clouds: Value, count: Value) -> Value:
    columns = clouds.permute(0, 2, 1)

    def distances_from(last: Value) -> Value:
        offsets = columns - columns.take_along(last[:, None].expand(1, columns.size(1), 1), 2)
        return (offsets * offsets).sum(1)

    return _furthest(distances_from, columns.is_finite().all(1), count)


def _furthest(distances_from: Callable[[Value], Value], usable: Value, count: Value) -> Value:
    batch, places = usable.size(0), arange(count)

    def choose(step: Value, gaps: Value, last: Value, chosen: Value) -> list[Value]:
        distances = distances_from(last)
        gaps = where(distances < gaps, distances, gaps)
        last = op("ArgMax", gaps, dtype=torch.int64, axis=1)
        return [gaps, last, where(places.eq(step + 1), last, chosen)]

    first = [where(usable, math.inf, -math.inf), full(0, batch, 1), full(0, batch, count)]
    return loop(batch.clamp(most=1) * (count - 1).clamp(0), first, choose)[2]
