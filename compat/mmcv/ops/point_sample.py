"""PointRend's sampling of feature maps at points, and conversions between their coordinates.

Points are `(x, y)`. In the functions' names, an "abs" point is in the image's pixels, and a "rel"
point runs from 0 to 1 over an image or over a region of interest (RoI).
"""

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
    """Sample feature maps at points whose coordinates run from 0 to 1 over a map.

    By default the samples are bilinear, and zeros surround the map. A point that is not finite lies
    outside. Both tensors get gradients.

    Args:
        input: `[batch, channels, height, width]`, or `[batch, channels, depth, height, width]` for
            volumes.
        points: `(x, y)`, as a list `[batch, points, 2]` or a grid `[batch, rows, columns, 2]`.
            Volumes take `(x, y, z)`, as `[batch, layers, rows, columns, 3]`.
        align_corners: Whether 0 and 1 are the centres of the outermost pixels, and not their outer
            edges.
        **kwargs: `mode` and `padding_mode`, for `torch.nn.functional.grid_sample`.

    Returns:
        `[batch, channels, *points.shape[1:-1]]`. It has the dtype of `input`, except that it is at
        least float32 under autocast.
    """
    return point_ops.point_sample(input, points, align_corners, **kwargs)


def bilinear_grid_sample(im: Tensor, grid: Tensor, align_corners: bool = False) -> Tensor:
    """Sample feature maps bilinearly at a grid whose coordinates run from -1 to 1 over a map.

    Zeros surround the map, and a point that is not finite lies outside.

    Args:
        im: `[batch, channels, height, width]`.
        grid: `[batch, rows, columns, 2]`, each `(x, y)`.
        align_corners: Whether -1 and 1 are the centres of the outermost pixels, and not their outer
            edges.

    Returns:
        `[batch, channels, rows, columns]`, with a dtype as for `point_sample`.
    """
    return point_ops.grid_sample(im, grid, align_corners)


def normalize(grid: Tensor) -> Tensor:
    """Convert coordinates that run from -1 to 1 into ones from 0 to 1, in a tensor of any shape."""
    return point_ops.to_unit_range(grid)


def denormalize(grid: Tensor) -> Tensor:
    """Convert coordinates that run from 0 to 1 into ones from -1 to 1, in a tensor of any shape."""
    return point_ops.to_signed_range(grid)


def generate_grid(num_grid: int, size: tuple[int, int], device: torch.device | str) -> Tensor:
    """Return the centres of the cells of a regular grid, in coordinates from 0 to 1.

    Args:
        num_grid: The number of copies of the grid. They share their memory.
        size: The number of cells, as `(rows, columns)`.
        device: The device of the result.

    Returns:
        `[num_grid, rows * columns, 2]`, each `(x, y)`, row by row.
    """
    return point_ops.cell_centres(size, device).expand(num_grid, -1, -1)


def get_shape_from_feature_map(x: Tensor) -> Tensor:
    """Return the width and height of feature maps, as a tensor that broadcasts against points.

    Args:
        x: `[batch, channels, height, width]`.

    Returns:
        `(width, height)` as `[1, 1, 2]`, in float32 on the device of `x`.
    """
    check_maps("x", x)
    return torch.tensor([[[x.shape[3], x.shape[2]]]], dtype=torch.float32, device=x.device)


def rel_roi_point_to_abs_img_point(rois: Tensor, rel_roi_points: Tensor) -> Tensor:
    """Convert points that run from 0 to 1 over their regions of interest into the image's pixels.

    Args:
        rois: `[rois, 4]`, each `(x1, y1, x2, y2)` in the image's pixels, or `[rois, 5]` with an
            image index first, which is ignored.
        rel_roi_points: `[rois, points, 2]`, each `(x, y)`.

    Returns:
        `[rois, points, 2]` in float32 or wider, without a gradient.
    """
    return point_ops.roi_points_in_pixels(rois, rel_roi_points)


def abs_img_point_to_rel_img_point(
    abs_img_points: Tensor, img: Sequence[int] | Tensor, spatial_scale: float = 1.0
) -> Tensor:
    """Convert points in an image's pixels into coordinates from 0 to 1 over its feature map.

    Args:
        abs_img_points: `[..., 2]`, each `(x, y)`.
        img: The feature maps, `[batch, channels, height, width]`, or just their `(height, width)`.
        spatial_scale: The factor from the image's pixels to the map's.

    Returns:
        `(x / width, y / height) * spatial_scale` in the same shape, in float32 or wider.
    """
    return point_ops.relative_to_map(abs_img_points, img, spatial_scale)


def rel_roi_point_to_rel_img_point(
    rois: Tensor, rel_roi_points: Tensor, img: Sequence[int] | Tensor, spatial_scale: float = 1.0
) -> Tensor:
    """Convert points from 0 to 1 over their regions of interest into ones over the feature map.

    Args:
        rois: `[rois, 4]` or `[rois, 5]`, as for `rel_roi_point_to_abs_img_point`.
        rel_roi_points: `[rois, points, 2]`, each `(x, y)`.
        img: The feature maps, `[batch, channels, height, width]`, or just their `(height, width)`.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.

    Returns:
        `[rois, points, 2]`, from 0 to 1 over the map as `point_sample` takes them. They are float32
        or wider, and have no gradient.
    """
    pixels = rel_roi_point_to_abs_img_point(rois, rel_roi_points)
    return abs_img_point_to_rel_img_point(pixels, img, spatial_scale)


class SimpleRoIAlign(RoILayer):
    """A layer that pools each region of interest by one bilinear sample at the centre of each bin.

    Zeros surround the map. Only the features get a gradient.

    Args:
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.
        aligned: Whether the scaled coordinates 0 and `width` are the map's outer edges. Otherwise
            they are the centres of its outermost pixels. The same holds for the height.
    """

    def __init__(self, output_size: IntOrPair, spatial_scale: float, aligned: bool = True) -> None:
        super().__init__(output_size, spatial_scale)
        self.aligned, self.use_torchvision = aligned, False

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        """Pool `rois`, in the order given, to `[rois, channels, *output_size]`.

        Args:
            features: `[batch, channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`, where `image` indexes the batch.
        """
        return ops.simple_roi_align(
            features, rois, self.output_size, self.spatial_scale, self.aligned
        )
