"""Reduces the rows that share a cell."""

import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Result, concat, fixed, full, given, op, run_all
from compat.backends.onnx._rows import best_first, reduced_into, running_totals


@backend.kernel("dynamic_scatter")
def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str) -> tuple[Tensor, ...]:
    cells = given(coors).long()
    inside = (cells >= 0).all(1).nonzero()
    # Stable sorts, from the last column to the first, stand for a `Unique` along an axis.
    for column in reversed(range(fixed(coors.shape[1]))):
        inside = inside.take(best_first(-cells[:, column].take(inside)))
    listed = cells.take(inside)
    is_first = ~listed.eq(concat([full(-1, 1, cells.size(1)), listed])[:-1]).all(1)
    voxels, distinct = running_totals(is_first.long()) - 1, listed.take(is_first.nonzero())
    sizes = reduced_into(full(0, distinct.size(0)), voxels, full(1, voxels.size(0)), "add")
    rows, is_largest = given(feats).take(inside), reduce_type == "max"
    start = full(-math.inf if is_largest else 0.0, sizes.size(0), rows.size(1))
    reduced = reduced_into(start, voxels[:, None], rows, "max" if is_largest else "add")
    if reduce_type == "mean":
        reduced = reduced / sizes[:, None]
    of_points = op("ScatterElements", full(-1, cells.size(0)), inside, voxels)
    return run_all(
        Result(reduced, ("voxels", feats.shape[1]), feats.dtype),
        Result(distinct, ("voxels", coors.shape[1]), coors.dtype),
        Result(of_points, coors.shape[:1], torch.int32),
        Result(sizes, ["voxels"], torch.int32),
        feed_layers=True,
    )
