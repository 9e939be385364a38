"""The fake of our own kernels for NMS."""

import torch
from torch import Tensor


def fake_kept(boxes: Tensor) -> Tensor:
    """Return fake rows of the boxes that are kept, whose number depends on their values."""
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
