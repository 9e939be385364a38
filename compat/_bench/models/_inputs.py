"""The sizes and random values that the models' layers share."""

import math

import torch
from torch import Tensor

from compat.dispatch import Draw

# The tests divide tokens and the sides of maps by this. Channels keep their real counts.
SHRINK = 1


def size(real: int) -> int:
    """Return a real length, divided by `SHRINK`."""
    return math.ceil(real / SHRINK)


def count(real: int) -> int:
    """Return a real number of things that cover an area, such as voxels, shrunk on both axes."""
    return size(size(real))


def raw_normal(draw: Draw, *shape: int) -> Tensor:
    """Draw normal values in float32 on the CPU."""
    return draw.raw_normal(*shape, dtype=torch.float32)  # float64 takes four times as long.


def normal(draw: Draw, *shape: int) -> Tensor:
    """Draw normal values in the draw's dtype, as a leaf that needs a gradient."""
    return draw.floats(raw_normal(draw, *shape))


def weight(draw: Draw, *shape: int) -> Tensor:
    """Draw a weight that keeps its input's scale, so that float16 does not overflow."""
    return draw.floats(raw_normal(draw, *shape) / math.sqrt(math.prod(shape[1:])))


def off_the_pixels(places: Tensor) -> Tensor:
    """Move each place to an odd sixteenth, since a sample's gradient jumps at a whole pixel."""
    return places.mul(8).floor_().add_(0.5).div_(8)
