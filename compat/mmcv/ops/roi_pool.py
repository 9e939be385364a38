"""RoIPool: the largest pixel in each bin."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import pool as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["RoIPool", "RoIPoolFunction", "roi_pool"]


def roi_pool(
    input: Tensor, rois: Tensor, output_size: IntOrPair, spatial_scale: float = 1.0
) -> Tensor:
    """Pool RoIs (image, x1, y1, x2, y2), which include the pixel at (x2, y2)."""
    return ops.roi_pool(input, rois, output_size, spatial_scale)


class RoIPool(RoILayer):
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class RoIPoolFunction(Function):
    apply = staticmethod(roi_pool)
