"""Pooling over all the rows of each sample. A sample without rows gives zeros."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.compiling import factories, is_known
from compat._base.exporting import added_rows, is_exporting_to_onnx
from compat._ops.scatter.dynamic import dynamic_scatter
from compat._ops.sparse.sites import check_features, checked_indices
from compat.backends._shared.scatter.segments import has_scatter_reduce, raise_to_largest


def global_avg_pool(
    features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int
) -> Tensor:
    """Return the mean of each sample's rows, as `[batch_size, channels]`."""
    samples = _samples(features, indices, shape, batch_size)
    wide = features.to(torch.promote_types(features.dtype, torch.float32))
    sums = added_rows(wide.new_zeros(batch_size, wide.shape[1]), samples, wide)
    # `bincount` would wait for the device.
    ones: Tensor = factories().ones_like(samples, dtype=torch.int32)
    counts = added_rows(ones.new_zeros(batch_size), samples, ones).clamp(min=1)
    return (sums / counts[:, None]).to(features.dtype)


def global_max_pool(
    features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int
) -> Tensor:
    """Return the maximum of each sample's rows, as `[batch_size, channels]`.

    As in `torch.max`, NaN wins, and the first of equal rows gets the gradient.
    """
    samples = _samples(features, indices, shape, batch_size)
    values, (rows, channels) = features.detach(), features.shape
    if is_exporting_to_onnx() or (
        not has_scatter_reduce(features.device) and not is_known(features.numel() == 0)
    ):
        largest, present, *_ = dynamic_scatter(features, samples[:, None], "max")
        return features.new_zeros(batch_size, channels).index_copy(0, present[:, 0], largest)
    largest = raise_to_largest(values.new_full((batch_size, channels), -math.inf), values, samples)
    wins = (values == largest.index_select(0, samples)) | values.isnan()
    # The first winner is the one with the most rows from itself to the end.
    remaining = torch.where(wins, factories().arange(rows, 0, -1, device=values.device)[:, None], 0)
    winners = rows - raise_to_largest(samples.new_zeros(largest.shape), remaining, samples)
    return torch.cat([features, features.new_zeros(1, channels)]).gather(0, winners)


def _samples(features: Tensor, indices: Tensor, shape: Sequence[int], batch_size: int) -> Tensor:
    indices = checked_indices(indices, shape, batch_size)
    check_features(features, indices)
    return indices[:, 0].long()
