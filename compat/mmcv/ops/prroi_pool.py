"""Precise RoI pooling, which integrates a feature map over each bin of a region of interest."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import pool as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import RoILayer
from compat.mmcv.ops._symbolics import one_node

__all__ = ["PrRoIPool", "PrRoIPoolFunction", "prroi_pool"]


@applied
def prroi_pool(
    features: Tensor, rois: Tensor, output_size: IntOrPair, spatial_scale: float = 1.0
) -> Tensor:
    """Pool each region of interest (RoI) to a fixed grid, by the exact mean of the map in each bin.

    The map is interpolated bilinearly, with the centre of pixel `i` at `i` and zeros all around. An
    RoI without a finite area gives 0, and an image outside the batch is reported as in `roi_align`.
    The RoIs' coordinates get gradients, as well as `features`.

    Args:
        features: `[batch, channels, height, width]`.
        rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`, where `image` is an index into the batch.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' coordinates to the map's pixels.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `features`.
    """
    return ops.prroi_pool(features, rois, output_size, spatial_scale)


class PrRoIPool(RoILayer):
    """A layer that takes the exact mean in each bin of a region of interest, by `prroi_pool`.

    Its arguments, `output_size` and `spatial_scale`, are that function's.
    """

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        """Pool `rois` from the maps `features` to `[rois, channels, *output_size]`.

        Args:
            features: `[batch, channels, height, width]`.
            rois: `[rois, 5]`, each `(image, x1, y1, x2, y2)`.
        """
        return prroi_pool(features, rois, self.output_size, self.spatial_scale)


class PrRoIPoolFunction(Function):
    """The autograd function whose `apply` is `prroi_pool`."""

    apply = staticmethod(prroi_pool)
    symbolic = one_node(
        "mmcv::PrRoIPool", prroi_pool, "pooled_height_i,pooled_width_i spatial_scale_f"
    )
