"""RoIPool, which takes the largest pixel in each bin of a region of interest (RoI)."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import pool as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import RoILayer
from compat.mmcv.ops._symbolics import one_node

__all__ = ["RoIPool", "RoIPoolFunction", "roi_pool"]


@applied
def roi_pool(
    input: Tensor, rois: Tensor, output_size: IntOrPair, spatial_scale: float = 1.0
) -> Tensor:
    """Pool each region of interest (RoI) to a fixed grid, by the largest pixel that a bin touches.

    A bin that touches no pixel gives 0, and so does an RoI that is not finite. An image outside the
    batch is reported as in `roi_align`. Only `input` gets a gradient.

    Args:
        input: The feature maps, `[batch, channels, height, width]`.
        rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`, where `image` is an index into the batch.
            An RoI includes the pixel `(x2, y2)`, so before scaling it ends at `(x2 + 1, y2 + 1)`.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `input`.
    """
    return ops.roi_pool(input, rois, output_size, spatial_scale)


class RoIPool(RoILayer):
    """A layer that takes the largest pixel in each bin of a region of interest, by `roi_pool`.

    Its arguments, `output_size` and `spatial_scale`, are that function's.
    """

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool `rois` from the maps `input` to `[rois, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
        """
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class RoIPoolFunction(Function):
    """The autograd function whose `apply` is `roi_pool`."""

    apply = staticmethod(roi_pool)
    symbolic = one_node("MaxRoiPool", roi_pool, "pooled_shape_ii spatial_scale_f")
