"""Sparse4D's deformable aggregation, under mx_driving's names."""

from torch import Tensor

from compat._ops.attention import aggregation
from compat._shared.function import Function

__all__ = ["AdsDeformableAggregation", "deformable_aggregation", "npu_deformable_aggregation"]


def deformable_aggregation(
    mc_ms_feat: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
) -> Tensor:
    """Return for each anchor a weighted sum of bilinear samples from several cameras' feature maps.

    `mc_ms_feat`, `sampling_location` and `weights` get gradients. Autocast rounds no input.

    Args:
        mc_ms_feat: The feature maps, `[batch, length, channels]`. Along `length`, each level's
            pixels lie row by row.
        spatial_shape: Each level's (height, width), as integers `[cameras, levels, 2]`.
        scale_start_index: Where each level starts along `length`, as integers `[cameras, levels]`.
        sampling_location: Each point's (x, y) in each camera, `[batch, anchors, points, cameras,
            2]`. A point counts only where both lie strictly between 0 and 1, the image's edges.
        weights: `[batch, anchors, points, cameras, levels, groups]`. The groups are equal runs of
            the channels.

    Returns:
        The sums, `[batch, anchors, channels]`, in the dtype of `mc_ms_feat`.
    """
    tables = spatial_shape, scale_start_index
    return aggregation.deformable_aggregation(mc_ms_feat, *tables, sampling_location, weights)


npu_deformable_aggregation = deformable_aggregation


class AdsDeformableAggregation(Function):
    """The autograd-style class whose `apply` is `deformable_aggregation`."""

    apply = staticmethod(deformable_aggregation)
