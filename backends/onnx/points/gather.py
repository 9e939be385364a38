"""Reads points' features at given indices."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import Value, given, run


def _take_points(features: Value, indices: Value) -> Value:
    batch, channels = features.size(0), features.size(1)
    groups, size = indices.size(1), indices.size(2)
    places = indices.long().reshape(batch, 1, groups * size).expand(1, channels, 1)
    return features.take_along(places, 2).reshape(batch, channels, groups, size)


@backend.kernel("group_points")
def group_points(features: Tensor, indices: Tensor) -> Tensor:
    shape = *features.shape[:2], *indices.shape[1:]
    return run(_take_points(given(features), given(indices)), shape, features.dtype)


@backend.kernel("three_interpolate")
def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    terms = _take_points(given(features), given(indices)) * given(weight)[:, None]
    return run(terms.sum(3), (*features.shape[:2], indices.shape[1]), features.dtype)
