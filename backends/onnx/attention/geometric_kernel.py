"""Geometric kernel attention, as a gather of rows and a product."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._graph import arange, given, run, where


@backend.kernel("geometric_kernel_attention")
def geometric_kernel_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    table, shares, sides = given(value), given(weights), given(shapes).long()[:, None]
    batch, length, heads, depth = (table.size(axis) for axis in range(4))
    queries, samples = shares.size(1), shares.size(3) * shares.size(4)
    places, ends = given(pixels).long(), sides[..., ::-1] - 1
    places = where(places < 0, 0, where(places > ends, ends, places))
    in_sample = given(starts).long()[:, None] + places[..., 1] * sides[..., 1] + places[..., 0]
    rows = in_sample.reshape(batch, queries, heads, samples)
    rows = (arange(batch)[:, None, None, None] * length + rows) * heads + arange(heads)[:, None]
    taken = table.reshape(batch * length * heads, depth).take(rows)
    sums = shares.reshape(batch, queries, heads, 1, samples) @ taken
    shape = *weights.shape[:2], value.shape[2] * value.shape[3]
    return run(sums.reshape(batch, queries, heads * depth), shape, value.dtype)
