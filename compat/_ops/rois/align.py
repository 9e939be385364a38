"""Pools bilinear samples of regions of interest (RoIs).

`features` is `[batch, channels, height, width]`. An RoI is a row that starts with the number of its
image, and `scale` takes its coordinates to the map's pixels. Each result is
`[rois, channels, *size]` in the features' dtype, and autocast changes nothing. RoIs get no
gradient, and one that is not finite gives 0. A `ratio` is the number of samples along a bin's side;
0 or less means the ceiling of that side's length.
"""

from typing import Any

from torch import Tensor

from compat._base.errors import BadValueError
from compat._ops._checks.limits import MAX_BIN_SAMPLES, MAX_COUNT
from compat._ops._checks.settings import IntOrPair, whole_number
from compat._ops._checks.tensors import check_floats, check_same_device, check_tensor
from compat._ops.rois._samples import (
    BILINEAR_TOLERANCE,
    UPRIGHT_ROIS,
    draw_coordinates,
    draw_maps,
    roi_form,
    roi_samples,
)
from compat._ops.rois.inputs import checked_bins, pool_rois, split_rois
from compat.dispatch import Draw, Op

_ROTATED_ROIS = [[1, 8.3, 6.1, 13.1, 6.9, 0.4], [0, 2.2, 11.3, 9.3, 14.6, -2.1]]
_CURVED_ROIS = [
    [1, 1.3, 2.1, 5.2, 0.7, 9.1, 1.6, 14.4, 4.3, 15.1, 11.2, 9.9, 8.3, 5.4, 7.7, 0.6, 9.8]
]


def _checked_ratio(ratio: int, name: str = "sampling_ratio") -> int:
    return whole_number(name, ratio, -MAX_COUNT, MAX_BIN_SAMPLES)


_roi_align = Op[Tensor]("roi_align", roi_form(picks=True))
_simple_roi_align = Op[Tensor]("simple_roi_align", roi_form())
_deform_roi_pool = Op[Tensor]("deform_roi_pool", roi_form(others="offset[rois Axes Down Across]"))
_roi_align_rotated = Op[Tensor]("roi_align_rotated", roi_form())
_riroi_align_rotated = Op[Tensor]("riroi_align_rotated", roi_form(cut="rois"))
_bezier_align = Op[Tensor]("bezier_align", roi_form("curves"))


@_roi_align.define(
    roi_samples(UPRIGHT_ROIS, (0, "avg", True), (2, "max", False)),
    tolerance=BILINEAR_TOLERANCE,
    variant=lambda largest: "max" if largest else "avg",
)
def roi_align(
    features: Tensor,
    rois: Tensor,
    size: IntOrPair,
    scale: float,
    ratio: int,
    mode: str,
    aligned: bool,
) -> Tensor:
    """Return the "avg" or "max" of each bin's samples, for RoIs (image, x1, y1, x2, y2).

    `aligned` subtracts half a pixel from the scaled coordinates. The first of equal largest samples
    gets the gradient.
    """
    if mode not in ("avg", "max"):
        raise BadValueError(f"pool_mode must be 'avg' or 'max', not {mode!r}")
    images, boxes = split_rois(features, rois, 5)
    options = *checked_bins(features, rois, size, scale), _checked_ratio(ratio)
    return pool_rois(
        _roi_align, features, images, boxes.detach(), *options, mode == "max", bool(aligned)
    )


@_simple_roi_align.define(
    roi_samples(UPRIGHT_ROIS, (True,), (False,)), tolerance=BILINEAR_TOLERANCE
)
def simple_roi_align(
    features: Tensor, rois: Tensor, size: IntOrPair, scale: float, aligned: bool
) -> Tensor:
    """Return one sample at each bin's centre, with zeros around the map.

    RoIs are (image, x1, y1, x2, y2).
    """
    images, boxes = split_rois(features, rois, 5, ("features", "rois"))
    return pool_rois(
        _simple_roi_align,
        features,
        images,
        boxes.detach(),
        *checked_bins(features, rois, size, scale),
        bool(aligned),
    )


def _deformed(draw: Draw, count: int, ratio: int, moved: bool) -> tuple[Any, ...]:
    rois = draw_coordinates(draw, UPRIGHT_ROIS)[:count]
    offset = draw.normal(count, 2, 2, 3) if moved else None
    return draw_maps(draw, strided=not moved), rois, offset, (2, 3), 0.5, ratio, 0.1


@_deform_roi_pool.define(
    {
        "plain": lambda draw: _deformed(draw, 3, 0, True),
        "empty": lambda draw: _deformed(draw, 0, 0, True),
        "unmoved": lambda draw: _deformed(draw, 3, 2, False),
    },
    tolerance=BILINEAR_TOLERANCE,
)
def deform_roi_pool(
    features: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    size: IntOrPair,
    scale: float,
    ratio: int,
    gamma: float,
) -> Tensor:
    """Return the aligned mean of `roi_align`, with each bin moved by its `offset`.

    That is `[rois, 2, *size]`. A bin moves by its (x, y) times `gamma` times the RoI's sides.
    """
    images, boxes = split_rois(features, rois, 5)
    (size, scale), ratio = checked_bins(features, rois, size, scale), _checked_ratio(ratio)
    if offset is not None:
        check_tensor("offset", offset)
        if offset.shape == (0,):  # mmcv's other way to say that there is none.
            offset = None
    if offset is not None:
        check_floats("offset", offset, rois.shape[0], 2, *size)
        check_same_device(input=features, offset=offset)
    return pool_rois(
        _deform_roi_pool, features, images, boxes.detach(), offset, size, scale, ratio, float(gamma)
    )


def modulate(pooled: Tensor, mask: Tensor) -> Tensor:
    """Scale each bin by its entry of `mask`, `[rois, bins]`."""
    return pooled * mask.view(mask.shape[0], 1, *pooled.shape[2:])


@_roi_align_rotated.define(
    roi_samples(_ROTATED_ROIS, (0, True, False), (2, False, True)), tolerance=BILINEAR_TOLERANCE
)
def roi_align_rotated(
    features: Tensor,
    rois: Tensor,
    size: IntOrPair,
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    """Return the mean of each bin's samples, for RoIs (image, cx, cy, w, h, radians).

    If `clockwise`, the angle turns the w axis from +x towards +y.
    """
    images, boxes = split_rois(features, rois, 6)
    options = *checked_bins(features, rois, size, scale), _checked_ratio(ratio)
    return pool_rois(
        _roi_align_rotated,
        features,
        images,
        boxes.detach(),
        *options,
        bool(aligned),
        bool(clockwise),
    )


@_riroi_align_rotated.define(
    roi_samples(_ROTATED_ROIS, (0, 4, False), (2, 2, True)), tolerance=BILINEAR_TOLERANCE
)
def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    size: IntOrPair,
    scale: float,
    ratio: int,
    orientations: int,
    clockwise: bool,
) -> Tensor:
    """Return the unaligned `roi_align_rotated`, with each run of `orientations` channels turned."""
    images, boxes = split_rois(features, rois, 6, ("features", "rois"))
    orientations = whole_number("num_orientations", orientations, 1)
    if features.shape[1] % orientations:
        raise ValueError(
            f"num_orientations must divide the {features.shape[1]} channels, but is {orientations}"
        )
    options = (
        *checked_bins(features, rois, size, scale, "out_size"),
        _checked_ratio(ratio, "num_samples"),
    )
    return pool_rois(
        _riroi_align_rotated,
        features,
        images,
        boxes.detach(),
        *options,
        orientations,
        bool(clockwise),
    )


@_bezier_align.define(
    roi_samples(_CURVED_ROIS, (0, True), (2, False)), tolerance=BILINEAR_TOLERANCE
)
def bezier_align(
    features: Tensor, beziers: Tensor, size: IntOrPair, scale: float, ratio: int, aligned: bool
) -> Tensor:
    """Return the mean of each bin's samples, for RoIs between two cubic Bezier curves.

    An RoI is its image, four control points (x, y) along the top, and four back along the bottom.
    """
    images, curves = split_rois(features, beziers, 17, ("input", "beziers"))
    options = *checked_bins(features, beziers, size, scale), _checked_ratio(ratio)
    return pool_rois(_bezier_align, features, images, curves.detach(), *options, bool(aligned))
