"""Pooling of the points in 3D boxes: the C++ lists each box's points, and torch gathers them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from compat._base.custom_ops import library_op
from compat.backends._shared.points.results import pool_box_voxels, take_box_points
from compat.backends.cpu import backend
from compat.backends.cpu._groups import reduce_groups
from compat.backends.cpu._native import native
from compat.backends.cpu.points._layout import cloud_and_queries


@backend.kernel("roiaware_pool3d")
def roiaware_pool3d(
    rois: Tensor, points: Tensor, features: Tensor, size: tuple[int, ...], limit: int, mode: str
) -> Tensor:
    members = _voxel_members(points[None], rois[None], size, limit - 1)
    return pool_box_voxels(reduce_groups, features, members, (rois.shape[0], *size), mode)


@backend.kernel("roipoint_pool3d")
def roipoint_pool3d(
    points: Tensor, features: Tensor, boxes: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    return take_box_points(points, features, _first_points(points.detach(), boxes, count))


def _fake_members(points: Tensor) -> tuple[Tensor, Tensor]:
    voxels = points.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
    return voxels, torch.empty_like(voxels)


@library_op("box_voxel_members", fake=_fake_members)
def _voxel_members(
    points: Tensor, boxes: Tensor, size: Sequence[int], most: int
) -> tuple[Tensor, Tensor]:
    voxels, rows = native().box_voxel_members(*cloud_and_queries(points, boxes), size, most)
    return voxels, rows


def _fake_first(boxes: Tensor, count: int) -> Tensor:
    return boxes.new_empty(*boxes.shape[:2], count, dtype=torch.int64)


@library_op("first_points_of_boxes", fake=_fake_first)
def _first_points(points: Tensor, boxes: Tensor, count: int) -> Tensor:
    return native().first_points_of_boxes(*cloud_and_queries(points, boxes), count)
