from collections.abc import Iterator

import torch
from torch import Tensor

_LONGEST_SIDE = 2048  # Of an RoI in pixels, unless the map is larger.


def longest_side(features: Tensor) -> int:
    """The most pixels along an RoI that they are given."""
    return max(_LONGEST_SIDE, *features.shape[2:])


def unfit_rois(features: Tensor, boxes: Tensor, sides: Tensor) -> Iterator[str]:
    """A huge RoI would hang them. This waits for the device, as the check of the images has."""
    usable = (sides >= 0) & (sides <= longest_side(features))
    if not (usable.all() & (boxes.abs() < 2**24).all()):
        yield "an RoI is reversed, huge or not finite"


def with_images(images: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([images[:, None].to(boxes.dtype), boxes], 1).contiguous()
