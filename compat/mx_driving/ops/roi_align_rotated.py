"""RoIAlign for rotated boxes, under mx_driving's names."""

from torch import Tensor

from compat._ops.rois import align
from compat._shared.function import Function

__all__ = ["RoIAlignRotatedFunction", "roi_align_rotated"]


def roi_align_rotated(
    feature_map: Tensor,
    rois: Tensor,
    spatial_scale: float,
    sampling_ratio: int,
    pooled_height: int,
    pooled_width: int,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """Return the mean of each bin's samples, as `[rois, channels, pooled_height, pooled_width]`.

    Args:
        feature_map: `[batch, channels, height, width]`, which gets a gradient.
        rois: `[rois, 6]` of (image, cx, cy, w, h, radians).
        spatial_scale: The factor from the RoIs' units to the map's pixels.
        sampling_ratio: The samples along each side of a bin. With 0, about one for each pixel.
        pooled_height: The rows of bins.
        pooled_width: The columns of bins.
        aligned: Whether to subtract half a pixel from the scaled centre.
        clockwise: Whether the angle turns the w axis from +x towards +y.
    """
    size = pooled_height, pooled_width
    return align.roi_align_rotated(
        feature_map, rois, size, spatial_scale, sampling_ratio, aligned, clockwise
    )


class RoIAlignRotatedFunction(Function):
    """The class form of `roi_align_rotated`, which is called through `apply`."""

    apply = staticmethod(roi_align_rotated)
