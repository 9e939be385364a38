"""The ops that sample a map at points on each of its own boxes.

`compat._ops.rois.box_features` states each op's contract. Here `boxes` is in the features' working
dtype.
"""

import torch
from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels
from compat.backends.reference.rois._bins import count_along, divided

_VALUES = 2**22  # Sampled at a time on a CPU; an accelerator takes 16 times as many.


@backend.kernel("rotated_feature_align")
def rotated_feature_align(
    features: Tensor, boxes: AtLeastFloat32, scale: float, points: int
) -> Tensor:
    """Add to each pixel the samples on its box. Here `boxes` is `[batch, height, width, 5]`."""
    y, x, width, height = (boxes[..., :4] * scale).unbind(-1)
    places = [(y, x)]
    if points == 5:
        cos, sin = boxes[..., 4].cos() / 2, boxes[..., 4].sin() / 2
        for w, h in ((width, height), (-width, height), (-width, -height), (width, -height)):
            places.append((y + sin * w + cos * h, x + cos * w - sin * h))
    ys, xs = (torch.stack(axis, 3) for axis in zip(*places, strict=True))
    wide = widen(features)
    images = torch.arange(len(boxes), device=boxes.device).view(-1, 1, 1, 1)
    sums = Pixels(wide).summed_samples(images, ys, xs)
    return (wide + sums.permute(0, 3, 1, 2)).contiguous().to(features.dtype)


@backend.kernel("border_align")
def border_align(features: Tensor, boxes: AtLeastFloat32, pool_size: int) -> Tensor:
    """Return the largest of the samples along each side of each box."""
    batch, channels, height, width = features.shape
    pixels = Pixels(features.reshape(batch * 4, channels // 4, height, width))
    images = torch.arange(batch * 4, device=boxes.device).view(batch, 1, 4, 1)
    shares = divided(count_along(boxes, pool_size + 1, 1), pool_size)
    at_once = _VALUES if boxes.device.type == "cpu" else 16 * _VALUES
    length = max(1, at_once // max(1, batch * len(shares) * max(channels, 64)))
    largest = []
    for part in boxes.split(length, 1):
        left, top, right, bottom = part[..., None].expand(-1, -1, -1, len(shares)).unbind(2)
        down, across = (bottom - top) * shares, (right - left) * shares
        y = torch.stack([top, top + down, bottom, bottom - down], 2)
        x = torch.stack([left + across, left, right - across, right], 2)
        largest.append(pixels.sample(images, y, x, clamp=True).max(3).values)
    return torch.cat(largest, 1).permute(0, 3, 1, 2).contiguous().to(features.dtype)
