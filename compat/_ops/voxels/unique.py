"""Finds the distinct keys of voxels, and where each one's points lie once they are sorted."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.exporting import stably_sorted
from compat._ops._checks.tensors import check_integer, check_shape


def unique_keys(keys: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the distinct keys that are not negative, and three tables of int32.

    `keys` is `[points]`, as integers or as their bits in float32.

    Returns:
        The distinct keys, rising. Where each one's run starts in the next table. The rows of `keys`
        in rising order of key, and of equal keys the lower row first. Each distinct key's first
        row.
    """
    check_shape("voxels", keys, "points")
    if keys.dtype == torch.float32:
        keys = keys.detach().view(torch.int32)
    check_integer("voxels", keys)
    ordered, order = stably_sorted(keys)
    is_new = (ordered >= 0) & (ordered != pad(ordered, (1, 0), value=-1)[:-1])
    starts = is_new.nonzero()[:, 0]
    return ordered[starts], starts.int(), order.int(), order[starts].int()
