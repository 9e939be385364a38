"""A dense tensor from rows and their places."""

import math
from collections.abc import Sequence

from torch import Tensor

from compat._ops._checks.tensors import check_integer, check_shape, check_tensor
from compat._ops.sparse.dense import to_dense


def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a tensor of zeros with `updates` written at the places that `indices` gives.

    Of updates at one place the last stays, and it alone gets a gradient.

    Args:
        indices: The places, as integers `[..., axes]`, which address the first `axes` of `shape`.
        updates: The values for each place, `[..., *shape[axes:]]`.
        shape: The result's shape.

    Returns:
        A tensor of `shape`, in the dtype of `updates`.
    """
    check_integer("indices", indices)
    check_tensor("updates", updates)
    sizes = [int(size) for size in shape]
    if indices.dim() == 0 or not 1 <= indices.shape[-1] <= len(sizes):
        raise ValueError(f"indices of shape {list(indices.shape)} cannot address shape {sizes}")
    axes = indices.shape[-1]
    rows, width = math.prod(indices.shape[:-1]), math.prod(sizes[axes:])
    if updates.numel() != rows * width:
        raise ValueError(
            f"updates must have shape {[*indices.shape[:-1], *sizes[axes:]]}, "
            f"not {list(updates.shape)}"
        )
    features, sites = updates.reshape(rows, width), indices.reshape(rows, axes)
    return to_dense(features, sites, sizes[1:axes], sizes[0], channels_first=False).view(sizes)


def scatter_pillars(features: Tensor, places: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a canvas (samples, channels, height, width) from spconv 1's columns of pillars."""
    if len(shape) != 4:
        raise ValueError(f"shape must be (samples, channels, height, width), not {list(shape)}")
    check_shape("features", features, 1, shape[1], "pillars")
    check_shape("coors", places, 1, 4, features.shape[2])
    sites = places[0, [0, 2, 3]].t().long()
    return to_dense(features[0].t(), sites, shape[2:], shape[0], channels_first=True)
