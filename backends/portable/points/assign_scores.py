"""PAConv's scored offsets, without an offset for each neighbour, kernel and channel."""

import torch
from torch import Tensor

from compat.backends._shared.modes import under_transforms_or_compile
from compat.backends._shared.points.pairs import take_rows, widen_both
from compat.backends._shared.recompute import recomputed
from compat.backends._shared.scatter.row_sums import weighted_row_sums
from compat.backends.portable import backend


@backend.kernel("assign_score_withk", declines=under_transforms_or_compile)
def assign_score_withk(scores: Tensor, points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    """Sum the scored neighbours straight from the table, and subtract the scored centres."""
    wide, scores = widen_both(points, scores)
    (batch, size, kernels, channels), device = points.shape, points.device
    neighbours = (indices + size * torch.arange(batch, device=device)[:, None, None]).flatten()
    rows = neighbours[:, None] * kernels + torch.arange(kernels, device=device)
    every = torch.arange(len(rows), device=device)
    sums = weighted_row_sums(wide.flatten(0, 2), rows, scores.flatten(0, 2), every, len(rows))
    offsets = sums.view(*indices.shape, channels) - _scored_centres(scores, centres, indices)
    return offsets.permute(0, 3, 1, 2).contiguous().to(points.dtype)


@recomputed
def _scored_centres(scores: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    # The sum is over a group's one centre, which an empty group lacks.
    own = take_rows(centres.to(scores.dtype).flatten(2), indices[..., :1]).sum(2)
    return scores @ own.view(*own.shape[:2], *centres.shape[2:])
