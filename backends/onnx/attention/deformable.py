"""Deformable attention, with one `GridSample` for each level, whose size stays dynamic."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import grid_samples
from compat.backends.onnx._graph import fixed, full, given, run


@backend.kernel("deformable_attention")
def deformable_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    rows, sizes, firsts = given(value), given(shapes).long(), given(starts).long()
    batch, heads, depth = rows.size(0), rows.size(2), rows.size(3)
    # The queries go last, so that the sum over the points adds whole rows.
    places = given(locations).permute(3, 5, 0, 2, 4, 1)
    shares = given(weights).permute(3, 0, 2, 4, 1)
    maps, points, queries = batch * heads, shares.size(3), shares.size(4)
    total = full(0.0, maps, depth, queries)
    for level in range(fixed(shapes.shape[0])):
        height, width, first = sizes[level, 0], sizes[level, 1], firsts[level]
        pixels = rows[:, first : first + height * width].permute(0, 2, 3, 1)
        x, y = (places[level, axis].reshape(maps, points, queries) for axis in (0, 1))
        samples = grid_samples(pixels.reshape(maps, depth, height, width), x, y)
        total = total + (samples * shares[level].reshape(maps, 1, points, queries)).sum(2)
    output = total.reshape(batch, heads * depth, queries).permute(0, 2, 1)
    shape = value.shape[0], weights.shape[1], value.shape[2] * value.shape[3]
    return run(output, shape, value.dtype)
