"""Rotation-invariant RoIAlign, for features with a channel for each orientation."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function
from compat.mmcv.ops._sampling_layers import PrintsSettings

__all__ = ["RiRoIAlignRotated", "RiRoIAlignRotatedFunction", "riroi_align_rotated"]


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: IntOrPair,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """Pool RoIs (image, cx, cy, w, h, radians), and turn the orientations by their angles."""
    return ops.riroi_align_rotated(
        features, rois, out_size, spatial_scale, num_samples, num_orientations, clockwise
    )


class RiRoIAlignRotated(PrintsSettings):
    _printed = ("out_size", "spatial_scale", "num_samples", "num_orientations", "clockwise")

    def __init__(
        self,
        out_size: IntOrPair,
        spatial_scale: float,
        num_samples: int = 0,
        num_orientations: int = 8,
        clockwise: bool = False,
    ) -> None:
        super().__init__()
        self.out_size, self.spatial_scale = out_size, float(spatial_scale)
        self.num_samples, self.num_orientations = int(num_samples), int(num_orientations)
        self.clockwise = clockwise

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        return riroi_align_rotated(
            features,
            rois,
            self.out_size,
            self.spatial_scale,
            self.num_samples,
            self.num_orientations,
            self.clockwise,
        )


class RiRoIAlignRotatedFunction(Function):
    apply = staticmethod(riroi_align_rotated)
