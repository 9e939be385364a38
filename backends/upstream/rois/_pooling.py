import math
from typing import Any

from torch import Tensor

Size = tuple[int, int]


def upright_sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def bins(size: Size, scale: float, prefix: str = "pooled") -> dict[str, Any]:
    return {f"{prefix}_height": size[0], f"{prefix}_width": size[1], "spatial_scale": scale}


def pooled_values(features: Tensor, images: Tensor, size: Size) -> int:
    """Return the size of the result. `images` has one entry for each RoI."""
    return len(images) * features.shape[1] * math.prod(size)
