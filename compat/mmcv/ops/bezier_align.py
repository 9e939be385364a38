"""BezierAlign, which pools the region between two cubic curves, such as a curved line of text."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["BezierAlign", "BezierAlignFunction", "bezier_align"]


@applied
def bezier_align(
    input: Tensor,
    beziers: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Tensor:
    """Pool each region between two cubic Bézier curves to a straight grid of bins.

    Bin `(i, j)` is centred `i / rows` of the way from the upper curve to the lower, at the
    parameter `j / columns` of both. It is the mean of bilinear samples, and the map's edges and bad
    regions are treated as in `roi_align`. Only `input` gets a gradient.

    Args:
        input: The feature maps, `[batch, channels, height, width]`.
        beziers: `[regions, 17]`. A row is an index into the batch, then the upper curve's four
            control points `(x, y)` from left to right, then the lower curve's from right to left.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the control points' coordinates to the map's pixels.
        sampling_ratio: The number of samples along a bin's side, as for `roi_align`.
        aligned: Whether pixel centres lie at half-integers, as for `roi_align`.

    Returns:
        `[regions, channels, rows, columns]`, in the dtype of `input`.
    """
    return ops.bezier_align(input, beziers, output_size, spatial_scale, sampling_ratio, aligned)


class BezierAlign(RoILayer):
    """A layer that pools regions between two cubic curves to a straight grid, by `bezier_align`.

    Its arguments are that function's.
    """

    _printed = (*RoILayer._printed, "sampling_ratio", "aligned")

    def __init__(
        self,
        output_size: IntOrPair,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = True,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.aligned = int(sampling_ratio), aligned

    def forward(self, input: Tensor, beziers: Tensor) -> Tensor:
        """Pool `beziers` from the maps `input` to `[regions, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`.
            beziers: `[regions, 17]`, each an image and eight control points, as for `bezier_align`.
        """
        return bezier_align(
            input, beziers, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


class BezierAlignFunction(Function):
    """The autograd function whose `apply` is `bezier_align`."""

    apply = staticmethod(bezier_align)
