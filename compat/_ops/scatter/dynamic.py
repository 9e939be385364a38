"""Voxels with no limit on their points: each point's cell, and a reduction over each cell."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._ops import _close_calls as close_calls
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat._ops.voxels.voxelize import VoxelGrid, make_voxel_grid
from compat.dispatch import Draw, Form, Op, Samples


def _cells_sample(rows: int, wild: bool, draw: Draw) -> tuple[Any, ...]:
    points = draw.raw_normal(5, rows).t() * 2
    if wild:
        points[::17, 0], points[5::29, 1], points[7::31, 2] = math.nan, math.inf, -1e30
    # The dtype decides a cell on an edge, so the reference gets the same one.
    return points.to(draw.device, draw.dtype), make_voxel_grid([0.9, 1.1, 2], [-3, -4, -3, 4, 3, 3])


_voxel_cells = Op[Tensor](
    "voxel_cells",
    Form(
        "points[points Columns] -> [points Axes]",
        cut="points",
        positions="points",
        settle=close_calls.off_the_cells_edges,
    ),
)


@_voxel_cells.define(
    {
        "finite": partial(_cells_sample, 40, False),
        "cube": partial(_cells_sample, 90, True),
        "empty": partial(_cells_sample, 0, False),
    }
)
def voxel_cells(points: Tensor, grid: VoxelGrid) -> Tensor:
    """Each point's cell as `voxelize` finds it: int32 (z, y, x), all -1 outside the grid."""
    check_floating("points", points)
    if points.dim() != 2 or points.shape[1] < len(grid.cells):
        raise ValueError(
            f"points must have shape [rows, {len(grid.cells)} or more], not {list(points.shape)}"
        )
    return _voxel_cells.dispatch(points.detach(), grid)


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


@_scatter.define(_SCATTER_SAMPLES, variant=lambda feats, coors, reduce_type: reduce_type)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each cell's features, the sorted cells, each point's voxel (int32) and the counts (int32).

    A row of `coors` with a negative entry is dropped, and its voxel is -1. "max" sends the
    gradient to the first of equal points.
    """
    check_floats("feats", feats, "points", "channels")
    check_integer("coors", coors)
    check_shape("coors", coors, len(feats), "axes")
    if coors.shape[1] == 0:
        raise ValueError("coors must have at least one column")
    if reduce_type not in ("max", "mean", "sum"):
        raise ValueError(f"reduce_type must be 'max', 'mean' or 'sum', not {reduce_type!r}")
    check_same_device(feats=feats, coors=coors)
    return _scatter.dispatch(feats, coors, reduce_type)


def dynamic_scatter_gradient(
    grad: Tensor, feats: Tensor, point_voxels: Tensor, reduce_type: str
) -> Tensor:
    """The gradient of `feats`, for a caller that has kept only each point's voxel."""
    check_floats("feats", feats, "points", "channels")
    check_integer("coors_idx", point_voxels)
    check_shape("coors_idx", point_voxels, len(feats))
    with torch.enable_grad():
        leaf = feats.detach().requires_grad_()
        # As cells of one axis, the voxels' numbers give the same groups in the same order.
        reduced = dynamic_scatter(leaf, point_voxels[:, None], reduce_type)[0]
    check_floats("grad_reduced_feats", grad, *reduced.shape)
    return torch.autograd.grad(reduced, leaf, grad)[0]
