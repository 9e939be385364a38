"""RoIAlign for rotated boxes."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._renamed import renamed_keywords
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["RoIAlignRotated", "RoIAlignRotatedFunction", "roi_align_rotated"]


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: IntOrPair,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Pool RoIs (image, cx, cy, w, h, radians) to `[rois, channels, *output_size]`."""
    return ops.roi_align_rotated(
        input, rois, output_size, spatial_scale, sampling_ratio, aligned, clockwise
    )


class RoIAlignRotated(RoILayer):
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
    apply = staticmethod(roi_align_rotated)
