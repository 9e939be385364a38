"""The fake of our own kernels that find which 3D boxes hold which points."""

import torch
from torch import Tensor


def new_result(points: Tensor, boxes: Tensor, first_only: bool) -> Tensor:
    """Return unfilled room for each point's first box, or else for its flag for every box."""
    shape = points.shape[:2] if first_only else (*points.shape[:2], boxes.shape[1])
    return points.new_empty(shape, dtype=torch.int32)
