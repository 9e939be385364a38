"""Conversions between rows of sites and dense tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops.checks import check_same_device, check_tensor
from compat._ops.limits import check_values
from compat._ops.sparse.sites import checked_indices
from compat.backends.geometry import site_keys


def to_dense(
    features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int, channels_first: bool
) -> Tensor:
    """Zeros with each row at its site, in any dtype. Of rows that share a site, the last stays."""
    indices = checked_indices(indices, shape, batch_size)
    check_tensor("features", features)
    if features.dim() != 2 or len(features) != len(indices):
        raise ValueError(
            f"indices has {len(indices)} rows, so features must have shape "
            f"[{len(indices)}, channels], not {list(features.shape)}"
        )
    check_same_device(features=features, indices=indices)
    check_values("the dense tensor", batch_size, features.shape[1], *shape)
    keys, order = site_keys(indices.unbind(1), (batch_size, *shape)).sort(stable=True)
    is_last = torch.ones_like(keys, dtype=torch.bool)
    is_last[:-1] = keys[:-1] != keys[1:]
    rows = order[is_last]
    samples, *axes = indices[rows].long().unbind(1)
    if channels_first:
        dense = features.new_zeros(batch_size, features.shape[1], *shape)
        places: list[Tensor | slice] = [samples, slice(None), *axes]
        dense[tuple(places)] = features.index_select(0, rows)
    else:
        dense = features.new_zeros(batch_size, *shape, features.shape[1])
        dense[(samples, *axes)] = features.index_select(0, rows)
    return dense


def from_dense(dense: Tensor) -> tuple[Tensor, Tensor]:
    """The features and sorted indices of the sites where any channel is not zero."""
    check_tensor("the dense input", dense)
    if dense.dim() < 3:
        raise ValueError(
            f"the dense input must have shape [batch, *axes, channels], not {list(dense.shape)}"
        )
    indices = (dense != 0).any(-1).nonzero()
    return dense[indices.unbind(1)], indices.int().contiguous()
