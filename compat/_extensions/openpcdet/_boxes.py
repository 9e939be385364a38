"""OpenPCDet's 3D boxes, as our ops take them."""

import torch
from torch import Tensor

from compat._base.precision import widen

# OpenPCDet widens a box's sides by these, in its GPU and in its CPU code.
GPU_MARGIN, CPU_MARGIN = 1e-5, 1e-2


def from_the_bottom(boxes: Tensor, margin: float = 0) -> Tensor:
    """Return boxes with z at the bottom, and `margin` added on each of the four sides."""
    x, y, z, dx, dy, dz, yaw = widen(boxes.detach())[..., :7].unbind(-1)
    return torch.stack([x, y, z - dz / 2, dx + 2 * margin, dy + 2 * margin, dz, yaw], -1)
