"""Where deformable attention's samples fall."""

import torch
from torch import Tensor


def split_location(location: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel before a location, and the distance from it. NaN lands outside."""
    scaled = location * size
    pixel = torch.where(scaled > -2, scaled, -2).clamp(max=2**25) - 0.5
    whole = pixel.detach().floor()
    return whole.long(), pixel - whole
