"""RoIAlign: the upright one is torch_npu's, and the rotated one mx_driving's."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._corrections.rois import unfit_rois, with_images
from compat.backends._layout import guarded
from compat.backends._paired import differentiable
from compat.backends.ascend import backend
from compat.backends.ascend._driving import first_order, unfit_for
from compat.backends.ascend._libraries import lacking, mx_driving, on_its_device, torch_npu, unfit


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
    reasons = [*unfit(features, boxes), *lacking("npu_roi_align"), *lacking("npu_roi_alignbk")]
    if largest:
        reasons.append("torch_npu has the mean only")
    yield from reasons or unfit_rois(features, boxes, (boxes[:, 2:] - boxes[:, :2]) * scale)


@backend.kernel(
    "roi_align",
    declines=_upright_declines,
    needs=torch_npu,
    limits="the mean only; no reversed, huge or non-finite RoI; no empty tensor",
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
    vendor, rois, shape = torch_npu[""], with_images(images, boxes), list(features.shape)
    sampling = max(ratio, 0), 2 if aligned else 0
    pooled = differentiable(
        lambda maps: vendor.npu_roi_align(maps, rois, scale, *size, *sampling),
        # Backward takes the width first.
        lambda grad, _: [vendor.npu_roi_alignbk(grad, rois, shape, *size[::-1], scale, *sampling)],
        features.float(),
    )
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
    yield from unfit_for("roi_align_rotated", features, boxes)
    if ratio <= 0:
        yield "without a sampling ratio, one huge RoI would keep mx_driving busy without bound"


@backend.kernel(
    "roi_align_rotated",
    declines=_rotated_declines,
    needs=mx_driving,
    limits="a 910 only; a sampling ratio above 0; no empty tensor",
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
    maps = first_order(features.float().contiguous())
    pooled = mx_driving[""].roi_align_rotated(maps, rois, scale, ratio, *size, aligned, clockwise)
    return torch.where(finite[..., None, None], guarded(pooled), 0).to(features.dtype)
