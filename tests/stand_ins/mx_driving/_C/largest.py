"""The largest row of each group, which has no limit on a group's size."""

import torch
from torch_npu._calls.kernel import on_device, require

from ..ops._checks import check_floats

MOST_GROUPS = 491_520  # The manual's.


@on_device
def scatter_max(updates, indices, out):
    """A largest value of -inf becomes 0. The last of equal rows wins, numbered in float32."""
    check_floats(updates, on_950=True)
    require(out is None, "not simulated")
    require(updates.dim() == 2 and updates.shape[1] % 8 == 0, "rows must be of 32n bytes")
    require(indices.dtype == torch.int32 and indices.shape == (len(updates),), "indices' layout")
    require(indices.min() >= 0 and indices.max() < MOST_GROUPS, "an index is out of range")
    require(not updates.isnan().any(), "what an atomic maximum does with NaN is unknown")
    groups, shape = (
        indices.long()[:, None].expand_as(updates),
        (indices.max() + 1, updates.shape[1]),
    )
    out = updates.new_full(shape, -torch.inf).scatter_reduce(0, groups, updates, "amax")
    out = out.masked_fill(out == -torch.inf, 0)
    rows = torch.arange(len(updates)).float().int()[:, None]
    claims = torch.where(updates == out.gather(0, groups), rows, -1)
    winners = claims.new_full(shape, -1).scatter_reduce(0, groups, claims, "amax")
    return out, winners.masked_fill(winners < 0, len(updates))
