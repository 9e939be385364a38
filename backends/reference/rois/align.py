"""The ops that pool bilinear samples of RoIs.

`features` is `[batch, channels, height, width]`, and `images` is each RoI's image as int64
`[rois]`. The RoIs' other columns are in the features' working dtype, get no gradient, and are
multiplied by `scale` to reach the map's pixels. Each result is `[rois, channels, *size]` in the
features' dtype, where `size` is the (rows, columns) of bins. An RoI that is not finite gives 0.

A bin has `ratio` samples along each side, or if that is 0 or less, the ceiling of the side's
length. A sample up to a pixel outside the map moves to its edge, and one beyond that is 0.
`aligned` subtracts half a pixel from scaled coordinates. Without it, an RoI's sides are at least 1.
"""

from torch import Tensor

from compat._base.precision import AtLeastFloat32
from compat.backends._shared.rois.align import turn_channels
from compat.backends.reference import backend
from compat.backends.reference._bilinear import Pixels
from compat.backends.reference.rois._bins import (
    Frame,
    Span,
    count_along,
    cut_into_bins,
    divided,
    per_roi,
    pool_samples,
)


def _centre_shift(aligned: bool) -> float:
    return 0.5 if aligned else 0.0


def _sides(height: Tensor, width: Tensor, aligned: bool) -> tuple[Tensor, Tensor]:
    return (height, width) if aligned else (height.clamp(min=1), width.clamp(min=1))


@backend.kernel("roi_align")
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: AtLeastFloat32,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    """Return the mean of each bin's samples, for `boxes` `[rois, 4]` of (x1, y1, x2, y2).

    With `largest` it is their maximum, and the first of equal samples gets the gradient.
    """
    left, top, right, bottom = per_roi(boxes * scale - _centre_shift(aligned))
    height, width = _sides(bottom - top, right - left, aligned)
    down, across = cut_into_bins(top, height, size[0], 0), cut_into_bins(left, width, size[1], 1)
    return pool_samples(features, images, down, across, ratio, largest=largest).to(features.dtype)


@backend.kernel("simple_roi_align")
def simple_roi_align(
    features: Tensor,
    images: Tensor,
    boxes: AtLeastFloat32,
    size: tuple[int, int],
    scale: float,
    aligned: bool,
) -> Tensor:
    """Return one sample at each bin's centre, for `boxes` `[rois, 4]` of (x1, y1, x2, y2).

    Unlike in the other ops, zeros surround the map, and `aligned` is the opposite of
    `grid_sample`'s `align_corners`.
    """
    left, top, right, bottom = per_roi(boxes * scale)
    centres = []
    for axis, (low, high) in enumerate([(top, bottom), (left, right)]):
        bins = cut_into_bins(low, high - low, size[axis], axis)
        side = max(1, features.shape[2 + axis])
        centre = bins.start + bins.size / 2
        centres.append(centre - 0.5 if aligned else centre * ((side - 1) / side))
    values = Pixels(features).sample(images[:, None, None], centres[0], centres[1], clamp=False)
    return values.permute(0, 3, 1, 2).contiguous().to(features.dtype)


@backend.kernel("deform_roi_pool")
def deform_roi_pool(
    features: Tensor,
    images: Tensor,
    boxes: AtLeastFloat32,
    offset: Tensor | None,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    gamma: float,
) -> Tensor:
    """Return the aligned `roi_align` of `boxes`, `[rois, 4]`, with each bin moved.

    `offset` is `[rois, 2, *size]` or `None`, and gets a gradient. A bin moves by its (x, y) times
    `gamma` times the RoI's (width, height).
    """
    left, top, right, bottom = per_roi(boxes * scale - 0.5)
    height, width = bottom - top, right - left
    if offset is not None:
        x, y = offset.to(boxes.dtype).unbind(1)
        # An RoI that is not finite has no samples, and must not make the offset's gradient NaN.
        top = top + gamma * height.nan_to_num(0, 0, 0) * y
        left = left + gamma * width.nan_to_num(0, 0, 0) * x
    down, across = cut_into_bins(top, height, size[0], 0), cut_into_bins(left, width, size[1], 1)
    return pool_samples(features, images, down, across, ratio).to(features.dtype)


def _pool_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    x, y, width, height, angle = per_roi(boxes)
    height, width = _sides(height * scale, width * scale, aligned)
    angle = -angle if clockwise else angle
    shift = _centre_shift(aligned)
    frame = Frame(y * scale - shift, x * scale - shift, angle.cos(), angle.sin())
    down = cut_into_bins(-height / 2, height, size[0], 0)
    across = cut_into_bins(-width / 2, width, size[1], 1)
    return pool_samples(features, images, down, across, ratio, frame=frame)


@backend.kernel("roi_align_rotated")
def roi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: AtLeastFloat32,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    """Return the mean of each bin's samples, for `boxes` `[rois, 5]` of (cx, cy, w, h, radians).

    If `clockwise`, the angle turns the w axis from +x towards +y, and otherwise the other way.
    """
    pooled = _pool_rotated(features, images, boxes, size, scale, ratio, aligned, clockwise)
    return pooled.to(features.dtype)


@backend.kernel("riroi_align_rotated")
def riroi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: AtLeastFloat32,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    """Return the unaligned `roi_align_rotated`, with each run of `orientations` channels turned.

    An RoI's angle is `orientations * angle / (2 * pi)` steps. The run is rolled forward by the
    whole steps, and each channel is then blended with the next one by the fraction.
    """
    pooled = _pool_rotated(features, images, boxes, size, scale, ratio, False, clockwise)
    return turn_channels(pooled, boxes[:, 4], orientations).to(features.dtype)


@backend.kernel("bezier_align")
def bezier_align(
    features: Tensor,
    images: Tensor,
    curves: AtLeastFloat32,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    """Return the mean of each bin's samples, for RoIs between two cubic Bezier curves.

    `curves` is `[rois, 16]`: four control points (x, y) along the top, and four back along the
    bottom.
    """
    v, u = (divided(count_along(curves, size[axis], axis), size[axis]) for axis in (0, 1))

    def along(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        rest = 1 - u
        return rest.pow(3) * a + 3 * u * rest * (rest * b + u * c) + u.pow(3) * d

    spans = []
    for axis in (0, 1):
        points = per_roi(curves[:, 1 - axis :: 2] * scale)
        upper, lower = points[:4], points[:3:-1]
        centre = along(*lower) * v + along(*upper) * (1 - v) - _centre_shift(aligned)
        extent = (upper[0] - upper[3]).abs().maximum((lower[0] - lower[3]).abs())
        side = divided(extent if aligned else extent.clamp(min=1), size[axis])
        spans.append(Span(centre - side / 2, side))
    return pool_samples(features, images, spans[0], spans[1], ratio).to(features.dtype)
