"""Fits rotated RoIAlign to mx_driving's kernel, by padding and cutting."""

from torch import Tensor

from compat.backends._shared.layout import joined, padded_to, pieces
from compat.backends._shared.vendor_autograd import first_order_only, with_safe_gradient
from compat.backends.ascend._libraries import mx_driving

WIDEST_MAP = 2**16 - 1
# A core keeps its share of the RoIs, and 19 rows of channels, in 192 KB. It also drops those past
# its last whole 1,024.
_MOST_ROIS, _MOST_CHANNELS = 16384, 1024


def values_in_a_call(features: Tensor) -> int:
    """Return the size of the largest piece of the maps that `pool_rotated` gives to the vendor."""
    images, channels, height, width = features.shape
    return images * min(channels + 7, _MOST_CHANNELS) * height * width


def pool_rotated(
    features: Tensor,
    rois: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    """Return float32 bins `[rois, channels, *size]` of finite RoIs (image, x, y, w, h, radians)."""
    # It writes whole blocks of 8 channels, and counts a row of the map's blocks in 16 bits.
    maps = padded_to(8, first_order_only(features.float()), 1)
    most = min(_MOST_CHANNELS, WIDEST_MAP // features.shape[3] * 8)
    call = mx_driving[""].roi_align_rotated
    options = scale, ratio, *size, aligned, clockwise
    pooled = [
        joined(
            [
                with_safe_gradient(call(part, some, *options))
                for some in pieces(rois, _MOST_ROIS, 0)
            ],
            0,
        )
        for part in pieces(maps, most, 1)
    ]
    return joined(pooled, 1)[:, : features.shape[1]].contiguous()
