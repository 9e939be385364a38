"""The ops that pool bilinear samples of RoIs. The plain mean is ONNX's own `RoiAlign`."""

import math

from torch import Tensor

from compat.backends.onnx import backend
from compat.backends.onnx._bilinear import Pixels
from compat.backends.onnx._graph import Value, arange, given, maximum, op, where
from compat.backends.onnx.rois._bins import (
    Span,
    as_maps,
    count_along,
    cut_into_bins,
    per_roi,
    pool_samples,
    pooled_rois,
)

_Size = tuple[int, int]


def _side(length: Value, aligned: bool) -> Value:
    return length if aligned else length.clamp(1)


@backend.kernel("roi_align")
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: _Size,
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    maps, owners, corners = given(features), given(images), given(boxes)
    if largest:  # The operator's own maximum is that of the weighted corners.
        left, top, right, bottom = per_roi(corners * scale - 0.5 * aligned, 4)
        down = cut_into_bins(top, _side(bottom - top, aligned), size[0], 0)
        across = cut_into_bins(left, _side(right - left, aligned), size[1], 1)
        by_bin = pool_samples(Pixels(maps), owners, down, across, ratio, largest=True)
        return pooled_rois(as_maps(by_bin, owners, size), features, images, size)
    is_usable = corners.is_finite().all(1)
    if aligned and ratio <= 0:
        is_usable = is_usable & (corners[:, 2:] * scale > corners[:, :2] * scale).all(1)
    pooled = op(
        "RoiAlign",
        maps,
        where(is_usable[:, None], corners * scale, -8.0),  # Wholly outside the map.
        owners,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=max(ratio, 0),
    )
    return pooled_rois(pooled, features, images, size)


@backend.kernel("simple_roi_align")
def simple_roi_align(
    features: Tensor, images: Tensor, boxes: Tensor, size: _Size, scale: float, aligned: bool
) -> Tensor:
    maps, centres = given(features), []
    left, top, right, bottom = per_roi(given(boxes) * scale, 4)
    for axis, (low, high) in enumerate([(top, bottom), (left, right)]):
        bins, side = cut_into_bins(low, high - low, size[axis], axis), maps.size(2 + axis).clamp(1)
        centre = bins.start + bins.size / 2
        centres.append(centre - 0.5 if aligned else centre * ((side - 1) / side))
    values = Pixels(maps).sample(given(images)[:, None, None], centres[0], centres[1], clamp=False)
    return pooled_rois(values.permute(0, 3, 1, 2), features, images, size)


@backend.kernel("deform_roi_pool")
def deform_roi_pool(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    offset: Tensor | None,
    size: _Size,
    scale: float,
    ratio: int,
    gamma: float,
) -> Tensor:
    left, top, right, bottom = per_roi(given(boxes) * scale - 0.5, 4)
    height, width, owners = bottom - top, right - left, given(images)
    if offset is not None:
        moves = given(offset)
        top, left = top + gamma * height * moves[:, 1], left + gamma * width * moves[:, 0]
    down, across = cut_into_bins(top, height, size[0], 0), cut_into_bins(left, width, size[1], 1)
    by_bin = pool_samples(Pixels(given(features)), owners, down, across, ratio)
    return pooled_rois(as_maps(by_bin, owners, size), features, images, size)


def _pool_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Value,
    size: _Size,
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Value:
    x, y, width, height, angle = per_roi(boxes, 5)
    height, width = _side(height * scale, aligned), _side(width * scale, aligned)
    angle, shift, owners = -angle if clockwise else angle, 0.5 * aligned, given(images)
    frame = y * scale - shift, x * scale - shift, op("Cos", angle), op("Sin", angle)
    down = cut_into_bins(-height / 2, height, size[0], 0)
    across = cut_into_bins(-width / 2, width, size[1], 1)
    by_bin = pool_samples(Pixels(given(features)), owners, down, across, ratio, frame=frame)
    return as_maps(by_bin, owners, size)


@backend.kernel("roi_align_rotated")
def roi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: _Size,
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    pooled = _pool_rotated(features, images, given(boxes), size, scale, ratio, aligned, clockwise)
    return pooled_rois(pooled, features, images, size)


@backend.kernel("riroi_align_rotated")
def riroi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: _Size,
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    rois = given(boxes)
    pooled = _pool_rotated(features, images, rois, size, scale, ratio, False, clockwise)
    turn = per_roi(rois, 5)[4][..., None] * orientations / math.tau
    turn = where(turn.is_finite(), turn, 0.0)
    whole, channels = op("Floor", turn), arange(pooled.size(1))[:, None, None]
    runs = channels - channels % orientations
    this, following = (
        pooled.take_along(op("Expand", source, pooled.shape()), 1)
        for source in (runs + (channels - whole.long() + step) % orientations for step in (0, 1))
    )
    return pooled_rois(this + (following - this) * (turn - whole), features, images, size)


@backend.kernel("bezier_align")
def bezier_align(
    features: Tensor,
    images: Tensor,
    curves: Tensor,
    size: _Size,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    v, u = (count_along(size[axis], axis) / size[axis] for axis in (0, 1))
    numbers, rest, owners = per_roi(given(curves) * scale, 16), 1 - u, given(images)

    def along(a: Value, b: Value, c: Value, d: Value) -> Value:
        return rest * rest * rest * a + 3 * u * rest * (rest * b + u * c) + u * u * u * d

    spans = []
    for axis in (0, 1):
        points = numbers[1 - axis :: 2]
        upper, lower = points[:4], points[:3:-1]
        centre = along(*lower) * v + along(*upper) * (1 - v) - 0.5 * aligned
        extent = maximum(op("Abs", upper[0] - upper[3]), op("Abs", lower[0] - lower[3]))
        side = _side(extent, aligned) / size[axis]
        spans.append(Span(centre - side / 2, side))
    by_bin = pool_samples(Pixels(given(features)), owners, spans[0], spans[1], ratio)
    return pooled_rois(as_maps(by_bin, owners, size), features, images, size)
