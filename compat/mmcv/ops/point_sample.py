"""PointRend's sampling at points that run from 0 to 1 over a map or an RoI."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compat._ops.layer_checks import IntOrPair
from compat._ops.sampling import points as point_ops
from compat._ops.sampling import rois as ops
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["SimpleRoIAlign", "point_sample", "rel_roi_point_to_rel_img_point"]


def point_sample(
    input: Tensor, points: Tensor, align_corners: bool = False, **kwargs: Any
) -> Tensor:
    """Sample at (x, y) in `[batch, count, 2]` or a grid. Other keywords go to `grid_sample`."""
    return point_ops.point_sample(input, points, align_corners, **kwargs)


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
