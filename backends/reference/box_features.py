"""The ops that sample a map at points on each of its own boxes."""

import torch
from torch import Tensor

from compat.backends._precision import widen
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels


@backend.kernel("rotated_feature_align")
def rotated_feature_align(features: Tensor, boxes: Tensor, scale: float, points: int) -> Tensor:
    y, x, width, height = (boxes[..., :4] * scale).unbind(-1)
    places = [(y, x)]
    if points == 5:
        cos, sin = boxes[..., 4].cos() / 2, boxes[..., 4].sin() / 2
        for w, h in ((width, height), (-width, height), (-width, -height), (width, -height)):
            places.append((y + sin * w + cos * h, x + cos * w - sin * h))
    total = widen(features)
    pixels, images = Pixels(total), torch.arange(len(boxes), device=boxes.device)[:, None, None]
    for y, x in places:
        total = total + pixels.sample(images, y, x, clamp=True).permute(0, 3, 1, 2)
    return total.contiguous().to(features.dtype)


@backend.kernel("border_align")
def border_align(features: Tensor, boxes: Tensor, pool_size: int) -> Tensor:
    batch, channels, height, width = features.shape
    pixels = Pixels(features.reshape(batch * 4, channels // 4, height, width))
    images = torch.arange(batch * 4, device=boxes.device).view(batch, 1, 4)
    left, top, right, bottom = boxes.unbind(2)

    def samples(step: int) -> Tensor:
        down, across = (bottom - top) * (step / pool_size), (right - left) * (step / pool_size)
        y = torch.stack([top, top + down, bottom, bottom - down], 2)
        x = torch.stack([left + across, left, right - across, right], 2)
        return pixels.sample(images, y, x, clamp=True)

    best = samples(0)
    for step in range(1, pool_size + 1):
        values = samples(step)
        best = torch.where((values > best) | values.isnan(), values, best)
    return best.permute(0, 3, 1, 2).contiguous().to(features.dtype)
