"""Adds up points by cell, for BEV pooling's later versions and for voxel pooling."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import full, given, number, run
from compat.backends.onnx._rows import reduced_into


@backend.kernel("frustum_pool", note="it holds the product of depth and features for every point")
def frustum_pool(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    count: int,
) -> Tensor:
    points = given(feat).take(given(ranks_feat)) * given(depth).take(given(ranks_depth))[:, None]
    zeros = full(0.0, number(count), points.size(1))
    sums = reduced_into(zeros, given(ranks_bev)[:, None], points, "add")
    return run(sums, (count, feat.shape[1]), feat.dtype)


@backend.kernel("voxel_pool")
def voxel_pool(features: Tensor, cells: Tensor, count: int) -> Tensor:
    points = given(features)
    zeros = full(0.0, number(count) + 1, points.size(1))
    sums = reduced_into(zeros, given(cells)[:, None] + 1, points, "add")
    return run(sums[1:], (count, features.shape[1]), features.dtype)
