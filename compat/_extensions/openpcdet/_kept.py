"""NMS of boxes that come best first, with its result in a tensor that the caller passed."""

import torch
from torch import Tensor

from compat._extensions.openpcdet._buffers import check_buffer
from compat._ops._checks.tensors import check_tensor


def equal_scores(boxes: Tensor) -> Tensor:
    """Return scores under which NMS keeps the boxes' order."""
    return torch.zeros(len(boxes), device=boxes.device)


def fill_start(keep: Tensor, kept: Tensor) -> int:
    """Fill the start of `keep` with the rows that are `kept`, and return their number."""
    check_tensor("keep", keep)
    kept = kept.to(keep.device)  # The callers have it on the host.
    check_buffer("keep", keep, kept, "boxes")
    if len(keep) < len(kept):
        raise ValueError(f"keep has room for {len(keep)} boxes, but {len(kept)} are kept")
    keep[: len(kept)] = kept
    return len(kept)
