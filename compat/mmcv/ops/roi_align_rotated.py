"""RoIAlign for rotated regions of interest (RoIs)."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import RoILayer
from compat.mmcv.ops._symbolics import one_node

__all__ = ["RoIAlignRotated", "RoIAlignRotatedFunction", "roi_align_rotated"]


@applied
def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pool each rotated region of interest (RoI) to a fixed grid, by the mean of bilinear samples.

    The grid turns with the RoI, so that its columns follow one another along the side `w`. The
    map's edges and bad RoIs are treated as in `roi_align`. Only `input` gets a gradient.

    Args:
        input: The feature maps, `[batch, channels, height, width]`.
        rois: `[rois, 6]`, each `(image, cx, cy, w, h, angle)`, where `image` is an index into the
            batch and the angle is in radians.
        output_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' centres and sides to the map's pixels.
        sampling_ratio: The number of samples along a bin's side, as for `roi_align`.
        aligned: Whether pixel centres lie at half-integers, as for `roi_align`.
        clockwise: Whether a positive angle turns an RoI from +x towards +y, which looks clockwise
            in an image. By default it turns towards -y, unlike in `box_iou_rotated`.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `input`.
    """
    return ops.roi_align_rotated(
        input, rois, output_size, spatial_scale, sampling_ratio, aligned, clockwise
    )


class RoIAlignRotated(RoILayer):
    """A layer that pools rotated regions of interest to a fixed grid, by `roi_align_rotated`.

    Its arguments are that function's. The old keywords `out_size` and `sample_num` work too, with a
    warning.
    """

    _printed = (*RoILayer._printed, "sampling_ratio", "aligned", "clockwise")

    @renamed_keywords(out_size="output_size", sample_num="sampling_ratio")
    def __init__(
        self,
        output_size: IntOrPair,
        spatial_scale: float,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio, self.aligned, self.clockwise = int(sampling_ratio), aligned, clockwise

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool `rois` from the maps `input` to `[rois, channels, *output_size]`.

        Args:
            input: `[batch, channels, height, width]`.
            rois: `[rois, 6]`, each `(image, cx, cy, w, h, angle)`, with the angle in radians.
        """
        return roi_align_rotated(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
            self.clockwise,
        )


class RoIAlignRotatedFunction(Function):
    """The autograd function whose `apply` is `roi_align_rotated`."""

    apply = staticmethod(roi_align_rotated)
    symbolic = one_node(
        "mmcv::MMCVRoIAlignRotated",
        roi_align_rotated,
        "output_height_i,output_width_i spatial_scale_f sampling_ratio_i aligned_i clockwise_i",
    )
