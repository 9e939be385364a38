"""Finds the pixels on which deformable attention's samples fall."""

import torch
from torch import Tensor


def split_location(location: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return the pixel before each location, as int64, and the distance from its centre.

    A location runs from 0 to 1 over an axis of `size` pixels. NaN lands outside.
    """
    scaled = location * size
    pixel = torch.where(scaled > -2, scaled, -2).clamp(max=2**25) - 0.5
    whole = pixel.detach().floor()
    return whole.long(), pixel - whole
