"""The ops that sample a map at points on each of its own boxes."""

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import Pixels
from compat.backends.onnx._graph import arange, given, op, run, stack


@backend.kernel("rotated_feature_align")
def rotated_feature_align(features: Tensor, boxes: Tensor, scale: float, points: int) -> Tensor:
    maps, rows = given(features), given(boxes)
    y, x, width, height = (rows[..., column] * scale for column in range(4))
    places = [(y, x)]
    if points == 5:
        cos, sin = op("Cos", rows[..., 4]) / 2, op("Sin", rows[..., 4]) / 2
        for w, h in ((width, height), (-width, height), (-width, -height), (width, -height)):
            places.append((y + sin * w + cos * h, x + cos * w - sin * h))
    pixels, images = Pixels(maps), arange(maps.size(0))[:, None, None]
    first, *others = (pixels.sample(images, *place, clamp=True) for place in places)
    return run(maps + sum(others, first).permute(0, 3, 1, 2), features.shape, features.dtype)


@backend.kernel("border_align")
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    maps, rows = given(features), given(boxes)
    batch, shares = maps.size(0), arange(pool_size + 1) / pool_size
    pixels = Pixels(maps.reshape(batch * 4, maps.size(1) // 4, maps.size(2), maps.size(3)))
    left, top, right, bottom = (rows[..., side, None].expand(pool_size + 1) for side in range(4))
    down, across = (bottom - top) * shares, (right - left) * shares
    y = stack([top, top + down, bottom, bottom - down], 2)
    x = stack([left + across, left, right - across, right], 2)
    largest = pixels.sample(arange(batch * 4).reshape(batch, 1, 4, 1), y, x, clamp=True).amax(3)
    shape = features.shape[0], features.shape[1] // 4, boxes.shape[1], 4
    return run(largest.permute(0, 3, 1, 2), shape, features.dtype)
