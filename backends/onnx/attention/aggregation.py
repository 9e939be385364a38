"""Deformable aggregation, which samples only the points that a camera sees."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import neighbours
from compat.backends.onnx._graph import concat, full, given, run, where
from compat.backends.onnx._rows import reduced_into


@backend.kernel("deformable_aggregation")
def deformable_aggregation(
    features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    pixels, shares = given(features), given(weights)
    batch, length, channels = (pixels.size(axis) for axis in range(3))
    anchors, points, cameras, levels, groups = (shares.size(axis) for axis in range(1, 6))
    views, outside = batch * anchors * points * cameras, batch * length
    places = given(locations).reshape(views, 2)
    seen = ((places > 0) & (places < 1)).all(1).nonzero()
    places, camera, anchor = places.take(seen), seen % cameras, seen // (points * cameras)

    height, width = (given(shapes).long().take(camera)[..., axis] for axis in (0, 1))
    firsts = given(starts).long().take(camera) + (anchor // anchors.clamp(1) * length)[:, None]
    table = concat([pixels.reshape(outside, channels), full(0.0, 1, channels)])
    table = table.reshape(outside + 1, groups, channels // groups)
    shares = shares.reshape(views, levels, groups).take(seen)
    first, *others = (
        table.take(where(has_row & has_column, firsts + row * width + column, outside))
        * (shares * (down * across)[..., None])[..., None]
        for row, down, has_row in neighbours(places[:, 1:] * height.float() - 0.5, height, False)
        for column, across, has_column in neighbours(
            places[:, :1] * width.float() - 0.5, width, False
        )
    )
    samples = sum(others, first).sum(1).reshape(seen.size(0), channels)
    sums = reduced_into(full(0.0, batch * anchors, channels), anchor[:, None], samples, "add")
    shape = *weights.shape[:2], features.shape[2]
    return run(sums.reshape(batch, anchors, channels), shape, features.dtype)
