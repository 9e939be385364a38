"""The first version of BEV pooling, which adds up runs of points."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import concat, full, given, number, run
from compat.backends.onnx._rows import reduced_into, running_totals


@backend.kernel("bev_pool")
def bev_pool(
    features: Tensor, cells: Tensor, starts: Tensor, lengths: Tensor, count: int
) -> Tensor:
    points, marks, firsts = given(features), given(cells).long() + 1, given(starts).long()
    edges = concat([firsts, firsts + given(lengths).long()])
    steps = reduced_into(full(0, points.size(0) + 1), edges, concat([marks, -marks]), "add")
    # Row 0 takes the points that are in no run.
    zeros = full(0.0, number(count) + 1, points.size(1))
    sums = reduced_into(zeros, running_totals(steps[:-1])[:, None], points, "add")
    return run(sums[1:], (count, features.shape[1]), features.dtype)
