"""Checks RoIs for the vendors' kernels, and lays them out as those take them."""

import torch
from torch import Tensor

_LONGEST_SIDE = 2048  # Of an RoI in pixels, unless the map is larger.


def rois_are_ordinary(features: Tensor, boxes: Tensor, sides: Tensor) -> bool:
    """Tell whether no RoI is reversed, not finite, or so large that it would hang a kernel.

    `sides` are in pixels of the map. This waits for the device, as the check of the images has.
    """
    usable = (sides >= 0) & (sides <= max(_LONGEST_SIDE, *features.shape[2:]))
    return bool(usable.all() & (boxes.abs() < 2**24).all())


def with_images(images: Tensor, boxes: Tensor) -> Tensor:
    """Return a table of RoIs whose first column is each one's image, in the boxes' dtype."""
    return torch.cat([images[:, None].to(boxes.dtype), boxes], 1).contiguous()
