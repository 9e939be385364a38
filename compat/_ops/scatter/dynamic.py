"""Reduces the rows that share a cell, with no limit on how many do."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat._base.custom_ops import Gradients, fresh, library_op
from compat._base.exporting import builds_a_graph
from compat._base.found_rows import found_rows
from compat._base.precision import widen
from compat._base.tape import taped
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
    in_a_graph = builds_a_graph()
    check_floats("feats", feats, "points", "channels")
    check_integer("coors", coors)
    check_shape("coors", coors, "points" if in_a_graph else feats.shape[0], "axes")
    if coors.shape[1] == 0:
        raise ValueError("coors must have at least one column")
    if reduce_type not in ("max", "mean", "sum"):
        raise ValueError(f"reduce_type must be 'max', 'mean' or 'sum', not {reduce_type!r}")
    check_same_device(feats=feats, coors=coors)
    return (_scatter_in_a_graph if in_a_graph else _scatter.dispatch)(feats, coors, reduce_type)


def _fake_scatter(feats: Tensor, coors: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    points, voxels = feats.shape[0], found_rows(feats.shape[0])
    return (
        feats.new_empty(voxels, feats.shape[1]),
        coors.new_empty(voxels, coors.shape[1]),
        coors.new_empty(points, dtype=torch.int32),
        coors.new_empty(voxels, dtype=torch.int32),
    )


def _save(ctx: Any, result: tuple[Tensor, ...], feats: Tensor, reduce_type: str) -> None:
    ctx.save_for_backward(feats if reduce_type == "max" else None, *result[2:])
    ctx.reduce_type = reduce_type


def _backward(
    ctx: Any, grad: Tensor, of_cells: Tensor, of_ids: Tensor, of_counts: Tensor
) -> Gradients:
    feats, point_voxels, counts = ctx.saved_tensors
    if ctx.reduce_type == "max":
        return {"feats": _gradient_of_maxima(grad, feats, point_voxels)}
    shares = widen(grad) / counts[:, None] if ctx.reduce_type == "mean" else grad
    with_dropped = torch.cat([shares.new_zeros(1, shares.shape[1]), shares])
    return {"feats": with_dropped.index_select(0, point_voxels + 1).to(grad.dtype)}


@library_op("scatter_to_cells", fake=_fake_scatter, save=_save, backward=_backward)
def _scatter_in_a_graph(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Go through dispatch as a compiled program runs, so that it may reach any kernel."""
    check_shape("coors", coors, feats.shape[0], "axes")
    reduced, cells, point_voxels, counts = _scatter.dispatch(feats, coors, reduce_type)
    return fresh(reduced), fresh(cells), fresh(point_voxels), fresh(counts)


@library_op("scatter_to_cells_backward", fake=lambda feats: feats.new_empty(feats.shape))
def _gradient_of_maxima(grad: Tensor, feats: Tensor, point_voxels: Tensor) -> Tensor:
    def maxima(leaf: Tensor) -> Tensor:
        return _scatter.dispatch(leaf, point_voxels[:, None], "max")[0]

    return taped(maxima, [feats], [True]).gradients(grad, [True])[0]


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
