"""PointRend's sampling at points that run from 0 to 1 over a map or an RoI."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops._checks.tensors import check_maps
from compat._ops.image import point_sample as point_ops
from compat._ops.rois import align as ops
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = [
    "SimpleRoIAlign",
    "abs_img_point_to_rel_img_point",
    "bilinear_grid_sample",
    "denormalize",
    "generate_grid",
    "get_shape_from_feature_map",
    "normalize",
    "point_sample",
    "rel_roi_point_to_abs_img_point",
    "rel_roi_point_to_rel_img_point",
]


def point_sample(
    input: Tensor, points: Tensor, align_corners: bool = False, **kwargs: Any
) -> Tensor:
    """Sample at (x, y) in `[batch, count, 2]` or a grid. Other keywords go to `grid_sample`."""
    return point_ops.point_sample(input, points, align_corners, **kwargs)


def bilinear_grid_sample(im: Tensor, grid: Tensor, align_corners: bool = False) -> Tensor:
    """`grid_sample`, with zeros around the map."""
    return point_ops.grid_sample(im, grid, align_corners)


def normalize(grid: Tensor) -> Tensor:
    """From [-1, 1] to [0, 1]."""
    return point_ops.to_unit_range(grid)


def denormalize(grid: Tensor) -> Tensor:
    """From [0, 1] to [-1, 1]."""
    return point_ops.to_signed_range(grid)


def generate_grid(num_grid: int, size: tuple[int, int], device: torch.device | str) -> Tensor:
    """The centres (x, y) of a grid of (height, width) cells, row by row, `num_grid` times over."""
    return point_ops.cell_centres(size, device).expand(num_grid, -1, -1)


def get_shape_from_feature_map(x: Tensor) -> Tensor:
    """(width, height), as `[1, 1, 2]`."""
    check_maps("x", x)
    return torch.tensor([[[x.shape[3], x.shape[2]]]], dtype=torch.float32, device=x.device)


def rel_roi_point_to_abs_img_point(rois: Tensor, rel_roi_points: Tensor) -> Tensor:
    return point_ops.roi_points_in_pixels(rois, rel_roi_points)


def abs_img_point_to_rel_img_point(
    abs_img_points: Tensor, img: Sequence[int] | Tensor, spatial_scale: float = 1.0
) -> Tensor:
    return point_ops.relative_to_map(abs_img_points, img, spatial_scale)


def rel_roi_point_to_rel_img_point(
    rois: Tensor, rel_roi_points: Tensor, img: Sequence[int] | Tensor, spatial_scale: float = 1.0
) -> Tensor:
    """Points over their RoIs, as points over `img`: a map, or its (height, width)."""
    pixels = rel_roi_point_to_abs_img_point(rois, rel_roi_points)
    return abs_img_point_to_rel_img_point(pixels, img, spatial_scale)


class SimpleRoIAlign(RoILayer):
    """One sample at the centre of each bin. The result follows the order of the RoIs."""

    def __init__(self, output_size: IntOrPair, spatial_scale: float, aligned: bool = True) -> None:
        super().__init__(output_size, spatial_scale)
        self.aligned, self.use_torchvision = aligned, False

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return ops.simple_roi_align(
            features, rois, self.output_size, self.spatial_scale, self.aligned
        )
