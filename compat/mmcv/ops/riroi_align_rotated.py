"""Rotation-invariant RoIAlign, for features that have a channel for each orientation."""

from torch import Tensor

from compat._ops._checks.settings import IntOrPair
from compat._ops.rois import align as ops
from compat.mmcv.ops._function import Function, applied
from compat.mmcv.ops._sampling_layers import PrintsSettings

__all__ = ["RiRoIAlignRotated", "RiRoIAlignRotatedFunction", "riroi_align_rotated"]


@applied
def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: IntOrPair,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """Pool each rotated region of interest (RoI), and shift its orientation channels by its angle.

    The pooling is that of `roi_align_rotated` with `aligned=False`. Then let `n` be the whole part,
    rounded down, and `f` the fraction of `angle * num_orientations / (2 * pi)`. Orientation `o` of
    the result is `1 - f` times the pooled orientation `o - n`, plus `f` times `o - n + 1`, both
    counted cyclically. Only `features` gets a gradient.

    Args:
        features: `[batch, channels, height, width]`, where each run of `num_orientations` channels
            holds the orientations of one feature.
        rois: `[rois, 6]`, each `(image, cx, cy, w, h, angle)`, where `image` is an index into the
            batch and the angle is in radians.
        out_size: The number of bins, as `(rows, columns)` or one number for both.
        spatial_scale: The factor from the RoIs' centres and sides to the map's pixels.
        num_samples: The number of samples along a bin's side, like `roi_align`'s `sampling_ratio`.
        num_orientations: The number of orientations in a full turn. It must divide `channels`.
        clockwise: Whether a positive angle turns an RoI from +x towards +y, and not towards -y. It
            does not change the shift of the orientations.

    Returns:
        `[rois, channels, rows, columns]`, in the dtype of `features`.
    """
    return ops.riroi_align_rotated(
        features, rois, out_size, spatial_scale, num_samples, num_orientations, clockwise
    )


class RiRoIAlignRotated(PrintsSettings):
    """A layer that pools rotated regions and their orientations, by `riroi_align_rotated`.

    Its arguments are that function's.
    """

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
        """Pool `rois` from the maps `features` to `[rois, channels, *out_size]`.

        Args:
            features: `[batch, channels, height, width]`.
            rois: `[rois, 6]`, each `(image, cx, cy, w, h, angle)`, with the angle in radians.
        """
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
    """The autograd function whose `apply` is `riroi_align_rotated`."""

    apply = staticmethod(riroi_align_rotated)
