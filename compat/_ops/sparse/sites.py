"""Checks of a sparse tensor's parts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._ops.checks import check_floating, check_integer, check_same_device
from compat._ops.limits import MAX_COUNT


def checked_indices(indices: Tensor, shape: Sequence[int], batch_size: int) -> Tensor:
    """`indices` as contiguous int32, once every row is known to lie in the grid and the batch."""
    check_integer("indices", indices)
    if indices.dim() != 2 or indices.shape[1] != 1 + len(shape):
        raise ValueError(
            f"indices must have shape [rows, {1 + len(shape)}] for spatial_shape {list(shape)}, "
            f"not {list(indices.shape)}"
        )
    if not all(1 <= size <= MAX_COUNT for size in shape):
        raise ValueError(f"spatial_shape {list(shape)} must have sizes from 1 to {MAX_COUNT}")
    if not 0 <= batch_size <= MAX_COUNT:
        raise ValueError(f"batch_size must be from 0 to {MAX_COUNT}, not {batch_size}")
    if len(indices) > MAX_COUNT:
        raise ValueError(f"indices has {len(indices)} rows, and the limit is {MAX_COUNT}")
    if len(indices):
        # Reducing along contiguous rows is many times as fast as down four columns.
        columns = indices.t().contiguous()
        extremes = torch.stack([columns.amin(1), columns.amax(1)]).cpu()
        # Under torch.func, torch 2.6 cannot run tolist().
        lows, highs = ([int(value) for value in row] for row in extremes)
        for column, limit in enumerate((batch_size, *shape)):
            if lows[column] < 0 or highs[column] >= limit:
                value = lows[column] if lows[column] < 0 else highs[column]
                row = int((columns[column] == value).nonzero()[0])
                fault = (
                    f"sample index {value}, outside batch_size {batch_size}"
                    if column == 0
                    else f"coordinate {value} on axis {column - 1}, "
                    f"outside spatial_shape {list(shape)}"
                )
                raise ValueError(f"row {row} of indices has {fault}")
    return indices.to(torch.int32).contiguous()


def check_features(features: Tensor, indices: Tensor) -> None:
    """Check that `features` is a floating matrix with a row for each row of `indices`."""
    check_floating("features", features)
    if features.dim() != 2:
        raise ValueError(f"features must have shape [rows, channels], not {list(features.shape)}")
    if features.shape[0] != indices.shape[0]:
        raise ValueError(
            f"features has {features.shape[0]} rows, but indices has {indices.shape[0]}"
        )
    check_same_device(features=features, indices=indices)
