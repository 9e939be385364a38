"""RoIAlign for the region between two cubic curves."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import RoILayer

__all__ = ["BezierAlign", "BezierAlignFunction", "bezier_align"]


def bezier_align(
    input: Tensor,
    beziers: Tensor,
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
) -> Tensor:
    """A row of `beziers` is an image and eight control points (x, y), clockwise from top left."""
    return ops.bezier_align(input, beziers, output_size, spatial_scale, sampling_ratio, aligned)


class BezierAlign(RoILayer):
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
        return bezier_align(
            input, beziers, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )


class BezierAlignFunction(Function):
    apply = staticmethod(bezier_align)
