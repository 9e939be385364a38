"""Precise RoI pooling: the exact mean of the interpolated map over each bin."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import pool as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["PrRoIPool", "PrRoIPoolFunction", "prroi_pool"]


def prroi_pool(
    features: Tensor, rois: Tensor, output_size: IntOrPair, spatial_scale: float = 1.0
) -> Tensor:
    """Pool RoIs (image, x1, y1, x2, y2). Their coordinates get gradients too."""
    return ops.prroi_pool(features, rois, output_size, spatial_scale)


class PrRoIPool(RoILayer):
    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return prroi_pool(features, rois, self.output_size, self.spatial_scale)


class PrRoIPoolFunction(Function):
    apply = staticmethod(prroi_pool)
