"""Geometric kernel attention, as weighted sums of rows that are never kept for backward."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.scatter.row_sums import weighted_row_sums
from compat.backends.reference import backend


@backend.kernel("geometric_kernel_attention")
def geometric_kernel_attention(
    value: Tensor, shapes: Tensor, starts: Tensor, pixels: Tensor, weights: Tensor
) -> Tensor:
    """Return each query's weighted sum of pixels, which are clamped to their levels.

    `compat._ops.attention.geometric_kernel` states the contract. Here every level has a pixel, and
    lies within `value`.
    """
    batch, length, heads, depth = value.shape
    sample = torch.arange(batch, device=value.device)[:, None, None, None, None]
    head = torch.arange(heads, device=value.device)[:, None, None]
    height, width = shapes.long()[:, :, None].unbind(1)
    x = pixels[..., 0].long().clamp(min=0).minimum(width - 1)
    y = pixels[..., 1].long().clamp(min=0).minimum(height - 1)
    rows = (sample * length + starts[:, None] + y * width + x) * heads + head

    table = widen(value).flatten(0, 2)
    rows, shares = [each.flatten(3).flatten(0, 2) for each in (rows, weights.to(table.dtype))]
    lines = torch.arange(rows.shape[0], device=value.device)
    sums = weighted_row_sums(table, rows, shares, lines, rows.shape[0])
    return sums.view(batch, weights.shape[1], heads * depth).to(value.dtype)
