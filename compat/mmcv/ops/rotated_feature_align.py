"""R3Det's refinement of each pixel by samples on its best box."""

from torch import Tensor

from compat._ops.rois import box_features
from compat.mmcv.ops._function import Function

__all__ = ["RotatedFeatureAlignFunction", "rotated_feature_align"]


def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    """`best_rbboxes` is `[batch, height, width, 5]`, and `points` is 1 or 5."""
    return box_features.rotated_feature_align(features, best_rbboxes, spatial_scale, points)


class RotatedFeatureAlignFunction(Function):
    apply = staticmethod(rotated_feature_align)
