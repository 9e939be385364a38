"""The calls of the BEV models, each of which has its own layout of the grid, over the flat ops."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.deferred_checks import defers, flag_invalid
from compat._base.exporting import is_exporting_to_onnx, product
from compat._base.fault_messages import BAD_POINT_CELLS
from compat._ops._checks.settings import whole_size
from compat._ops._checks.tensors import (
    check_floating,
    check_floats,
    check_integer,
    check_same_device,
    check_shape,
)
from compat._ops.scatter._frustum_ranks import Ranks, ranks_in_intervals
from compat._ops.scatter._indices import spoiled
from compat._ops.scatter.bev_pool import COLUMNS, cells_of_points
from compat._ops.scatter.frustum_pool import frustum_pool, voxel_pool

__all__ = [
    "Ranks",
    "places_in_columns",
    "pool_columns",
    "pool_frustum",
    "pool_frustum_columns",
    "pool_points",
    "ranks_in_intervals",
]

Sizes = Sequence[int] | Tensor

_SPARE_CELLS = 4096  # Many, so that few atomic sums meet in one.


def pool_frustum(depth: Tensor, feat: Tensor, ranks: Ranks, bev_feat_shape: Sizes) -> Tensor:
    """Return `frustum_pool`'s sums in the shape `bev_feat_shape`, `[b, d, h, w, channels]`."""
    check_floating("feat", feat)
    shape = _grid_shape(bev_feat_shape, feat)
    return frustum_pool(depth, feat, ranks, product(*shape[:4])).view(shape)


def pool_points(feat: Tensor, name: str, places: Tensor, bev_feat_shape: Sizes) -> Tensor:
    """Return the sums of `[points, channels]` in `bev_feat_shape`, `[b, d, h, w, channels]`.

    `places`, which errors call `name`, has each point's (h, w, d, b). All must lie in the grid.
    """
    check_floats("feat", feat, "points", "channels")
    check_integer(name, places)
    check_shape(name, places, feat.shape[0], 4)
    check_same_device(feat=feat, **{name: places})
    shape = _grid_shape(bev_feat_shape, feat)
    cells = cells_of_points(name, places, COLUMNS, shape[:4])
    invalid = flag_invalid((cells >= 0).all(), BAD_POINT_CELLS) if defers(cells) else None
    return spoiled(voxel_pool(feat, cells, product(*shape[:4])), invalid).view(shape)


def pool_columns(geom_xyz: Tensor, input_features: Tensor, voxel_num: Sizes) -> Tensor:
    """Return the sum of the points in each column of voxels, as `[batch, y, x, channels]`.

    Args:
        geom_xyz: Each point's voxel, `[batch, ..., 3]`. A point outside the grid is dropped.
        input_features: The same points' features, `[batch, ..., channels]`.
        voxel_num: The grid's size along x, y and z.
    """
    cells, grid = _columns(geom_xyz, voxel_num)
    check_floating("input_features", input_features)
    if input_features.dim() < 2 or math.prod(input_features.shape[:-1]) != cells.shape[0]:
        raise ValueError(
            f"input_features must have a row for each of the {cells.shape[0]} points of geom_xyz, "
            f"but is {list(input_features.shape)}"
        )
    check_same_device(geom_xyz=geom_xyz, input_features=input_features)
    pooled = voxel_pool(input_features.flatten(0, -2), cells, product(*grid))
    return pooled.view(*grid, input_features.shape[-1])


def pool_frustum_columns(
    geom_xyz: Tensor, depth_features: Tensor, context_features: Tensor, voxel_num: Sizes
) -> Tensor:
    """Return `pool_columns` of a frustum that is given by its factors.

    Args:
        geom_xyz: Each point's voxel, `[batch, cameras, depths, height, width, 3]`.
        depth_features: The weights, `[batch * cameras, depths, height, width]`.
        context_features: The pixels' features, `[batch * cameras, channels, height, width]`.
        voxel_num: The grid's size along x, y and z.
    """
    check_shape("geom_xyz", geom_xyz, "batch", "cameras", "depths", "height", "width", 3)
    batch, cameras, depths, height, width, _ = geom_xyz.shape
    check_floats("depth_features", depth_features, batch * cameras, depths, height, width)
    check_floats("context_features", context_features, batch * cameras, "channels", height, width)
    cells, grid = _columns(geom_xyz, voxel_num)
    area, count = height * width, product(*grid)
    learns = torch.is_grad_enabled() and (
        depth_features.requires_grad or context_features.requires_grad
    )
    spare = _SPARE_CELLS if defers(cells) and not learns else 0
    if spare:  # To list the points inside the grid would wait, so the others get spare cells.
        points = torch.arange(cells.shape[0], device=cells.device)
        cells = torch.where(cells >= 0, cells, points % spare + count)
    else:
        points = (cells >= 0).nonzero()[:, 0]
        cells = cells[points]
    planes = points // area  # An exporter has no remainder by a size.
    ranks = Ranks(points, points + (planes // depths - planes) * area, cells)
    feat = context_features.permute(0, 2, 3, 1)
    if spare:
        pooled = frustum_pool(depth_features, feat, ranks, count + spare)[:count]
    else:
        pooled = frustum_pool(depth_features, feat, ranks, count)
    return pooled.view(*grid, feat.shape[-1])


def places_in_columns(geom_xyz: Tensor, voxel_num: Sizes, otherwise: Tensor) -> Tensor:
    """Return the (sample, y, x) of `[batch, points, 3]` voxels, or `otherwise` outside the grid."""
    x, y, _ = geom_xyz.unbind(2)
    samples = torch.arange(x.shape[0], dtype=x.dtype, device=x.device)[:, None].expand_as(x)
    inside = _is_inside(geom_xyz, _sizes("voxel_num", voxel_num, 3))
    return torch.where(inside[..., None], torch.stack([samples, y, x], 2), otherwise)


def _columns(geom_xyz: Tensor, voxel_num: Sizes) -> tuple[Tensor, list[int]]:
    """Return each point's flat column, or -1 outside the grid, and the columns' (batch, y, x)."""
    check_integer("geom_xyz", geom_xyz)
    if geom_xyz.dim() < 3 or geom_xyz.shape[-1] != 3:
        raise ValueError(f"geom_xyz must have shape [batch, ..., 3], not {list(geom_xyz.shape)}")
    width, height, _ = sizes = _sizes("voxel_num", voxel_num, 3)
    whole_size("the number of cells", geom_xyz.shape[0] * height * width)
    voxels = geom_xyz.flatten(1, -2)
    samples = torch.arange(voxels.shape[0], dtype=voxels.dtype, device=voxels.device)[:, None]
    cells = product(product(samples, height) + voxels[..., 1], width) + voxels[..., 0]
    cells = torch.where(_is_inside(voxels, sizes), cells, -1)
    return cells.flatten(), [voxels.shape[0], height, width]


def _is_inside(voxels: Tensor, sizes: list[int]) -> Tensor:
    x, y, z = [(voxels[..., axis] >= 0) & (voxels[..., axis] < sizes[axis]) for axis in range(3)]
    return x & y & z


def _grid_shape(bev_feat_shape: Sizes, feat: Tensor) -> list[int]:
    shape = _sizes("bev_feat_shape", bev_feat_shape, 5)
    if is_exporting_to_onnx():
        return [*shape[:4], feat.shape[-1]]
    if tuple(shape[4:]) != feat.shape[-1:]:
        raise ValueError(f"the grid has {shape[4]} channels, but feat is {list(feat.shape)}")
    return shape


def _sizes(name: str, sizes: Sizes, count: int) -> list[int]:
    """Return `count` sizes as ints. The models pass tensors, or lists that hold some."""
    listed = (
        sizes.tolist() if isinstance(sizes, Tensor) and not is_exporting_to_onnx() else list(sizes)
    )
    if len(listed) != count:
        raise ValueError(f"{name} must have {count} sizes, not {len(listed)}")
    return [whole_size(f"a size in {name}", size) for size in listed]
