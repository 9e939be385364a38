"""Fits rotated RoIAlign to mx_driving's kernel, by padding and cutting."""

from torch import Tensor

from compat.backends._shared.layout import guarded, joined, padded_to, pieces
from compat.backends.ascend._driving import first_order
from compat.backends.ascend._libraries import mx_driving

WIDEST = 2**16 - 1
# A core keeps its share of the RoIs, and 19 rows of channels, in 192 KB. It also drops those past
# its last whole 1,024.
_ROIS, _CHANNELS = 16384, 1024


def values_in_a_call(features: Tensor) -> int:
    """Return the size of the largest piece of the maps that `pool_rotated` gives to the vendor."""
    images, channels, height, width = features.shape
    return images * min(channels + 7, _CHANNELS) * height * width


def pool_rotated(
    features: Tensor,
    rois: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    """Float32 bins of finite RoIs (image, x, y, w, h, radians)."""
    # It writes whole blocks of 8 channels, and counts a row of the map's blocks in 16 bits.
    maps = padded_to(8, first_order(features.float()), 1)
    most = min(_CHANNELS, WIDEST // features.shape[3] * 8)
    call, options = mx_driving[""].roi_align_rotated, (scale, ratio, *size, aligned, clockwise)
    pooled = [
        joined([guarded(call(part, some, *options)) for some in pieces(rois, _ROIS, 0)], 0)
        for part in pieces(maps, most, 1)
    ]
    return joined(pooled, 1)[:, : features.shape[1]].contiguous()
