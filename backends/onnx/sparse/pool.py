"""Pooling over a sparse geometry's windows."""

import torch
from torch import Tensor

from compat.backends.geometry import Geometry
from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, full, given, op, run, where
from compat.backends.onnx._rows import reduced_into
from compat.backends.onnx.sparse._tables import KEYS_FIT, neighbours_of, spread_of


def _members(features: Tensor, geometry: Geometry) -> tuple[Value, Value, Value]:
    """Return the features and the output row of each pair, and zeros for all the outputs."""
    is_submanifold, rows = geometry.kind == "submanifold", given(features)
    table = given(neighbours_of(geometry) if is_submanifold else spread_of(geometry).targets)
    pairs = op("NonZero", table >= 0, dtype=torch.int64)
    own, named = pairs[1], table.flatten().take(pairs[0] * table.size(1) + pairs[1])
    sources, targets = (named, own) if is_submanifold else (own, named)
    zeros = full(0.0, given(geometry.out_indices).size(0), rows.size(1))
    return rows.take(sources), targets[:, None], zeros


@backend.kernel("sparse_max_pool", limits=[KEYS_FIT])
def sparse_max_pool(features: Tensor, geometry: Geometry) -> Tensor:
    members, targets, zeros = _members(features, geometry)
    largest = reduced_into(zeros, targets, where(members > 0, members, 0.0), "max")
    return run(largest, (geometry.out_indices.shape[0], features.shape[1]), features.dtype)


@backend.kernel("sparse_avg_pool", limits=[KEYS_FIT])
def sparse_avg_pool(features: Tensor, geometry: Geometry) -> Tensor:
    members, targets, zeros = _members(features, geometry)
    counts = reduced_into(zeros[:, :1], targets, full(1.0, members.size(0), 1), "add")
    means = reduced_into(zeros, targets, members, "add") / counts
    return run(means, (geometry.out_indices.shape[0], features.shape[1]), features.dtype)
