"""RoIAlign: the rotated one is mx_driving's, and the upright one torch_npu's except on a 950."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat._base.compiling import hidden_from_dynamo
from compat._base.devices import product_of
from compat.backends._shared.rois.corrections import unfit_rois, with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.ascend import backend
from compat.backends.ascend._libraries import lacking, mx_driving, on_its_device, torch_npu, unfit
from compat.backends.ascend.rois._rotated import WIDEST, pool, unfit_maps


def _upright_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Iterator[str]:
    if product_of(features.device) == "A5":
        reasons = [mx_driving.reason] if mx_driving.reason else [*unfit_maps(features, boxes)]
    else:
        reasons = [*unfit(features, boxes), *lacking("npu_roi_align"), *lacking("npu_roi_alignbk")]
    if largest:
        reasons.append("the vendor has the mean only")
    yield from reasons or unfit_rois(features, boxes, (boxes[:, 2:] - boxes[:, :2]) * scale)


@backend.kernel(
    "roi_align",
    declines=_upright_declines,
    needs=torch_npu,
    limits="the mean only; no reversed, huge or non-finite RoI; no empty tensor; "
    "on a 950, needs mx_driving",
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
    if product_of(features.device) == "A5":  # torch_npu's manual lists no kernel for it.
        return _unturned(features, images, boxes * scale, size, max(ratio, 0), aligned)
    sampling = max(ratio, 0), 2 if aligned else 0
    pooled: Tensor = _upright(features.float(), with_images(images, boxes), size, scale, *sampling)
    return pooled.to(features.dtype)


@hidden_from_dynamo  # Compiled code must not count on the vendor's calls having fake kernels.
def _upright(
    features: Tensor, rois: Tensor, size: tuple[int, int], scale: float, *sampling: int
) -> Tensor:
    vendor, shape = torch_npu[""], list(features.shape)
    return differentiable(
        lambda maps: vendor.npu_roi_align(maps, rois, scale, *size, *sampling),
        # Backward takes the width first.
        lambda grad, _: [vendor.npu_roi_alignbk(grad, rois, shape, *size[::-1], scale, *sampling)],
        features,
    )


@on_its_device
def _unturned(
    features: Tensor,
    images: Tensor,
    corners: Tensor,
    size: tuple[int, int],
    ratio: int,
    aligned: bool,
) -> Tensor:
    """Upright RoIs, in pixels of the map, as rotated ones with an angle of 0."""
    low, high = (corners - 0.5 * aligned).chunk(2, 1)
    sides = high - low if aligned else (high - low).clamp(min=1)
    # Only the vendor's aligned mode leaves the sides as they are, and it takes off half a pixel.
    turned = pad(torch.cat([low + sides / 2 + 0.5, sides], 1), (0, 1))
    pooled = pool(features, with_images(images, turned), size, 1.0, ratio, True, False)
    return pooled.to(features.dtype)


def _rotated_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    *rest: Any,
) -> Iterator[str]:
    yield from unfit_maps(features, boxes)
    if ratio <= 0:
        yield "without a sampling ratio, one huge RoI would keep mx_driving busy without bound"


@backend.kernel(
    "roi_align_rotated",
    declines=_rotated_declines,
    needs=mx_driving,
    limits=f"a sampling ratio above 0; maps up to {WIDEST} wide; no empty tensor",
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
    pooled = pool(features, rois, size, scale, ratio, aligned, clockwise)
    return torch.where(finite[..., None, None], pooled, 0).to(features.dtype)
