"""Overlaps of upright boxes."""

import torch
from torch import Tensor

from compat.backends._shared.boxes import shapes
from compat.backends._shared.points.pairs import widen_both
from compat.backends.reference import backend
from compat.backends.reference.boxes._overlaps import row_chunks


@backend.kernel("box_iou")
def box_iou(first: Tensor, second: Tensor, mode: str, aligned: bool, offset: int) -> Tensor:
    """Return the overlaps of two sets of upright boxes, as `compat._ops.boxes.iou` states."""
    a, b = widen_both(first, second)
    parts = (a,) if aligned else row_chunks(a[:, None], b)
    return torch.cat([shapes.upright_overlaps(p, b, mode, offset).to(first.dtype) for p in parts])
