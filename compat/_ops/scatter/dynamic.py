"""Reduces the rows that share a cell, with no limit on how many do."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.tensors import (
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat.dispatch import Draw, Form, Op, Samples


def _scatter_sample(rows: int, axes: int, reduction: str, draw: Draw) -> tuple[Any, ...]:
    # Coarse values, so that cells hold ties.
    feats = draw.floats((draw.raw_normal(19, rows) * 2).round() / 2).t()
    return feats, (draw.integers(4, rows, axes) - 1).int(), reduction


_SCATTER_SAMPLES: Samples = {
    "max": partial(_scatter_sample, 150, 3, "max"),
    "mean": partial(_scatter_sample, 150, 4, "mean"),
    "sum": partial(_scatter_sample, 60, 3, "sum"),
    "empty": partial(_scatter_sample, 0, 3, "max"),
}
_scatter = Op[tuple[Tensor, Tensor, Tensor, Tensor]](
    "dynamic_scatter",
    Form(
        "feats[points Channels] coors[points Axes] "
        "-> [voxels Channels] [voxels Axes] [points] [voxels]",
        cut="Channels",
        picks=True,
    ),
)


@_scatter.define(_SCATTER_SAMPLES, variant=lambda reduce_type: reduce_type)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reduce the features of the points in each cell to their "max", "mean" or "sum".

    `feats` is `[points, channels]`, and `coors` is each point's cell as int32 or int64
    `[points, axes]`. A point whose cell has a negative entry is dropped. "max" sends the gradient
    to the first of equal points.

    Returns:
        The features `[voxels, channels]` and the sorted cells `[voxels, axes]`, in their inputs'
        dtypes. Then, as int32, each point's voxel or -1, `[points]`, and each voxel's number of
        points, `[voxels]`.
    """
    check_floats("feats", feats, "points", "channels")
    check_integer("coors", coors)
    check_shape("coors", coors, feats.shape[0], "axes")
    if coors.shape[1] == 0:
        raise ValueError("coors must have at least one column")
    if reduce_type not in ("max", "mean", "sum"):
        raise ValueError(f"reduce_type must be 'max', 'mean' or 'sum', not {reduce_type!r}")
    check_same_device(feats=feats, coors=coors)
    return _scatter.dispatch(feats, coors, reduce_type)


def dynamic_scatter_gradient(
    grad: Tensor, feats: Tensor, point_voxels: Tensor, reduce_type: str
) -> Tensor:
    """Return the gradient of `feats`, for a caller that has kept only each point's voxel."""
    check_floats("feats", feats, "points", "channels")
    check_integer("coors_idx", point_voxels)
    check_shape("coors_idx", point_voxels, len(feats))
    with torch.enable_grad():
        leaf = feats.detach().requires_grad_()
        # As cells of one axis, the voxels' numbers give the same groups in the same order.
        reduced = dynamic_scatter(leaf, point_voxels[:, None], reduce_type)[0]
    check_floats("grad_reduced_feats", grad, *reduced.shape)
    return torch.autograd.grad(reduced, leaf, grad)[0]
