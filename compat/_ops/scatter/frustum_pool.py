"""Adds up the points of the cameras' frustums in the cells of a grid, in whatever order they come.

A point's features are its pixel's, times the weight of its depth. `frustum_pool` takes those two
factors, and never builds their product. `voxel_pool` takes a product that the caller has built.
Depths, pixels and cells are numbered flat.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import working_dtype
from compat._ops._checks.limits import check_values
from compat._ops._checks.settings import whole_size
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat._ops.scatter._frustum_ranks import Ranks, check_ranks
from compat._ops.scatter._indices import spoiled
from compat.dispatch import Draw, Form, Op, Samples

_DEPTHS, _PIXELS, _CELLS = 41, 7, 12


def _pool_sample(points: int, channels: int, draw: Draw) -> tuple[Any, ...]:
    ranks = [draw.integers(end, points).int() for end in (_DEPTHS, _PIXELS, _CELLS - 2)]
    return draw.normal(_DEPTHS), draw.normal(channels, _PIXELS).t(), Ranks(*ranks), _CELLS


def _unpool_sample(points: int, channels: int, draw: Draw) -> tuple[Any, ...]:
    depth, feat, ranks, _ = _pool_sample(points, channels, draw)
    return draw.normal(_CELLS, channels).detach(), depth.detach(), feat.detach(), ranks


def _voxel_sample(points: int, channels: int, draw: Draw) -> tuple[Any, ...]:
    return draw.normal(channels, points).t(), draw.integers(_CELLS + 4, points) - 2, _CELLS


def _samples(sample: Any) -> Samples:
    return {
        "narrow": partial(sample, 33, 5),
        "wide": partial(sample, 33, 80),
        "empty": partial(sample, 0, 3),
    }


_FACTORS = (
    "depth[depths] feat[pixels Channels] ranks_depth[points] ranks_feat[points] ranks_bev[points]"
)
_pool = Op[Tensor](
    "frustum_pool", Form(f"{_FACTORS} -> [grid Channels]", cut="Channels", counts="count")
)
_unpool = Op[tuple[Tensor, Tensor]](
    "frustum_unpool", Form(f"pooled[grid Channels] {_FACTORS} -> [depths] [pixels Channels]")
)
_voxel_pool = Op[Tensor](
    "voxel_pool",
    Form(
        "features[points Channels] cells[points] -> [grid Channels]", cut="Channels", counts="count"
    ),
)


@_pool.define(_samples(_pool_sample))
def frustum_pool(depth: Tensor, feat: Tensor, ranks: Ranks, count: int) -> Tensor:
    """Return the sum of `depth[ranks.depth] * feat[ranks.feat]` in each of the cells `ranks.bev`.

    Args:
        depth: The weights, of any shape.
        feat: The pixels' features, `[..., channels]`.
        ranks: Each point's weight, pixel and cell.
        count: The number of cells.

    Returns:
        The sums, `[count, channels]`, in the dtype of `feat`. A cell without a point is 0.
    """
    count = whole_size("the number of cells", count)
    factors, invalid = _flat_factors(depth, feat, ranks, count)
    return spoiled(_pool.dispatch(*factors, count), invalid)


@_unpool.define(_samples(_unpool_sample))
def frustum_unpool(
    out_grad: Tensor, depth: Tensor, feat: Tensor, ranks: Ranks
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `frustum_pool`'s `depth` and `feat`, given that of its result.

    They have the shapes and dtypes of those two, and cannot be differentiated themselves.
    """
    check_floats("out_grad", out_grad, "cells", "channels")
    (weights, rows, *tables), invalid = _flat_factors(depth, feat, ranks, len(out_grad))
    check_shape("out_grad", out_grad, "cells", rows.shape[1])
    check_same_device(out_grad=out_grad, feat=feat)
    pooled = out_grad.detach().to(feat.dtype)
    grads = _unpool.dispatch(pooled, weights.detach(), rows.detach(), *tables)
    depth_grad, feat_grad = (spoiled(grad, invalid) for grad in grads)
    return depth_grad.view(depth.shape).to(depth.dtype), feat_grad.view(feat.shape)


@_voxel_pool.define(_samples(_voxel_sample))
def voxel_pool(features: Tensor, cells: Tensor, count: int) -> Tensor:
    """Return the sum of the `[points, channels]` in each of `count` cells, as `[count, channels]`.

    A point whose entry in `cells` is not one of them is dropped, and its gradient is 0.
    """
    check_floats("features", features, "points", "channels")
    check_integer("cells", cells)
    check_shape("cells", cells, features.shape[0])
    check_same_device(features=features, cells=cells)
    whole_size("the number of points", features.shape[0])
    count = whole_size("the number of cells", count)
    check_values("the pooled features", count, features.shape[1])
    inside = (cells >= 0) & (cells < count)
    return _voxel_pool.dispatch(features, torch.where(inside, cells, -1).int(), count)


def _flat_factors(
    depth: Tensor, feat: Tensor, ranks: Ranks, count: int
) -> tuple[list[Tensor], Tensor | None]:
    """Return the checked tensors that both of the frustum's kernels take, and the ranks' flag."""
    check_floating("depth", depth)
    check_floating("feat", feat)
    if feat.dim() < 2:
        raise ValueError(f"feat must have shape [..., pixels, channels], not {list(feat.shape)}")
    pixels = whole_size("the number of pixels", math.prod(feat.shape[:-1]))
    depths = whole_size("the size of depth", depth.numel())
    check_values("the pooled features", count, feat.shape[-1])
    tables, invalid = check_ranks(ranks, depths, pixels, count)
    check_same_device(feat=feat, depth=depth, ranks_bev=ranks.bev)
    return [depth.flatten().to(working_dtype(feat.dtype)), feat.flatten(0, -2), *tables], invalid
