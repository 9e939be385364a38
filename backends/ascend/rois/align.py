"""RoIAlign: the rotated one is mx_driving's, and the upright one torch_npu's except on a 950."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.compiling import hidden_from_dynamo
from compat._base.devices import product_of
from compat.backends import Limit
from compat.backends._shared.rois.corrections import rois_are_ordinary, with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, declines_without, missing_from_driving
from compat.backends.ascend._libraries import (
    missing_from_torch_npu,
    mx_driving,
    on_its_device,
    torch_npu,
)
from compat.backends.ascend.rois._rotated import WIDEST_MAP, pool_rotated, values_in_a_call


def _uses_the_rotated_kernel(features: Tensor) -> bool:
    """Tell whether upright RoIs must go to mx_driving. torch_npu lists no kernel for a 950."""
    return product_of(features.device) == "A5"


def _upright_declines(features: Tensor, *_: Any) -> tuple[str, ...]:
    if not _uses_the_rotated_kernel(features):
        return *missing_from_torch_npu("npu_roi_align"), *missing_from_torch_npu("npu_roi_alignbk")
    if mx_driving.reason:
        return (mx_driving.reason,)
    return missing_from_driving("roi_align_rotated", features.device)


def _upright_maps_fit(features: Tensor) -> bool:
    fits = features.shape[3] <= WIDEST_MAP and values_in_a_call(features) < 2**31
    return fits or not _uses_the_rotated_kernel(features)


def _upright_rois_are_ordinary(features: Tensor, boxes: Tensor, scale: float) -> bool:
    return rois_are_ordinary(features, boxes, (boxes[:, 2:] - boxes[:, :2]) * scale)


@backend.kernel(
    "roi_align",
    needs=torch_npu,
    declines=_upright_declines,
    limits=[
        NO_EMPTY_TENSOR,
        Limit("average pooling", lambda largest: not largest),
        Limit(
            f"maps, on a 950, up to {WIDEST_MAP:,} wide and of under 2^31 values", _upright_maps_fit
        ),
        Limit("no reversed, huge or non-finite RoI", _upright_rois_are_ordinary),
    ],
    note="on a 950 it uses mx_driving",
)
def roi_align(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Tensor:
    if _uses_the_rotated_kernel(features):
        return _upright_as_rotated(features, images, boxes * scale, size, max(ratio, 0), aligned)
    rois = with_images(images, boxes)
    pooled: Tensor = _upright(features.float(), rois, size, scale, max(ratio, 0), aligned)
    return pooled.to(features.dtype)


@hidden_from_dynamo  # Compiled code must not count on the vendor's calls having fake kernels.
def _upright(
    features: Tensor, rois: Tensor, size: tuple[int, int], scale: float, ratio: int, aligned: bool
) -> Tensor:
    """Pool upright RoIs (image, x1, y1, x2, y2) with torch_npu's two calls."""
    vendor, shape = torch_npu[""], list(features.shape)
    sampling = ratio, 2 if aligned else 0  # The second is the vendor's `roi_end_mode`.
    return differentiable(
        lambda maps: vendor.npu_roi_align(maps, rois, scale, *size, *sampling),
        # Backward takes the width first.
        lambda grad, _: [vendor.npu_roi_alignbk(grad, rois, shape, *size[::-1], scale, *sampling)],
        features,
    )


@on_its_device
def _upright_as_rotated(
    features: Tensor,
    images: Tensor,
    corners: Tensor,
    size: tuple[int, int],
    ratio: int,
    aligned: bool,
) -> Tensor:
    """Pool upright RoIs, given in pixels of the map, as rotated ones with an angle of 0."""
    low, high = (corners - (0.5 if aligned else 0.0)).chunk(2, 1)
    sides = high - low if aligned else (high - low).clamp(min=1)
    # Only the vendor's aligned mode leaves the sides as they are, and it takes off half a pixel.
    turned = pad(torch.cat([low + sides / 2 + 0.5, sides], 1), (0, 1))
    pooled = pool_rotated(features, with_images(images, turned), size, 1.0, ratio, True, False)
    return pooled.to(features.dtype)


@backend.kernel(
    "roi_align_rotated",
    needs=mx_driving,
    declines=declines_without("roi_align_rotated"),
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(f"maps up to {WIDEST_MAP:,} wide", lambda features: features.shape[3] <= WIDEST_MAP),
        under_2_31("values in a tensor", values_in_a_call),
        # Without one, a huge RoI would keep mx_driving busy without bound.
        Limit("a sampling ratio above 0", lambda ratio: ratio > 0),
    ],
)
@on_its_device
def roi_align_rotated(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    # The vendor would turn a NaN into an address.
    finite = boxes.isfinite().all(1, keepdim=True)
    rois = with_images(images, torch.where(finite, boxes, 0))
    pooled = pool_rotated(features, rois, size, scale, ratio, aligned, clockwise)
    return torch.where(finite[..., None, None], pooled, 0).to(features.dtype)
