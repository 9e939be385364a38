"""Small helpers that mmcv's RoI kernels share."""

import math
from typing import Any

from torch import Tensor

Size = tuple[int, int]


def upright_sides(boxes: Tensor) -> Tensor:
    """Return the width and height of each box (x1, y1, x2, y2)."""
    return boxes[:, 2:] - boxes[:, :2]


def bin_options(size: Size, scale: float, prefix: str = "pooled") -> dict[str, Any]:
    """Return the keywords that tell an RoI kernel its bins and its spatial scale."""
    return {f"{prefix}_height": size[0], f"{prefix}_width": size[1], "spatial_scale": scale}


def pooled_values(features: Tensor, images: Tensor, size: Size) -> int:
    """Return the size of the result. `images` has one entry for each RoI."""
    return len(images) * features.shape[1] * math.prod(size)
