"""Reduces the rows that share a cell."""

import math

import torch
from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Result, concat, full, given, op, ops, run_all
from compat.backends.onnx._rows import reduced_into


@backend.kernel("dynamic_scatter")
def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str) -> tuple[Tensor, ...]:
    cells = given(coors).long()
    inside = (cells >= 0).all(1).nonzero()
    # A row of -1 sorts first, and keeps the operator from meeting an empty matrix.
    listed = concat([full(-1, 1, cells.size(1)), cells.take(inside)])
    distinct, _, groups, sizes = (
        x[1:] for x in ops("Unique", listed, dtypes=[torch.int64] * 4, axis=0)
    )
    voxels, rows, is_largest = groups - 1, given(feats).take(inside), reduce_type == "max"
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
