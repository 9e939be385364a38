"""R3Det's refinement of each pixel's features by samples on that pixel's best box."""

from torch import Tensor

from compat._ops.rois import box_features
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._symbolics import one_node

__all__ = ["RotatedFeatureAlignFunction", "rotated_feature_align"]


@applied
def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    """Add to each pixel of a map the bilinear samples at the centre or corners of its rotated box.

    The centre of pixel `i` lies at the scaled coordinate `i`, and the map's edges are treated as in
    `roi_align`. Only `features` gets a gradient.

    Args:
        features: `[batch, channels, height, width]`.
        best_rbboxes: A box for each pixel, as `[batch, height, width, 5]`,
            `[batch, height * width, 5]` or `[batch * height * width, 5]`. A box is
            `(cy, cx, w, h, angle)`, with y first as in mmcv. The angle is in radians, and turns the
            side `w` from +x towards +y.
        spatial_scale: The factor from the boxes' centres and sides to the map's pixels.
        points: 1 to add the sample at the centre, or 5 to add those at the four corners too.

    Returns:
        The refined maps, with the shape and dtype of `features`.
    """
    return box_features.rotated_feature_align(features, best_rbboxes, spatial_scale, points)


class RotatedFeatureAlignFunction(Function):
    """The autograd function whose `apply` is `rotated_feature_align`."""

    apply = staticmethod(rotated_feature_align)
    symbolic = one_node(
        "mmcv::MMCVRotatedFeatureAlign", rotated_feature_align, "spatial_scale_f points_i"
    )
