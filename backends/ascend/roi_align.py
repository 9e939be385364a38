"""Rotated RoIAlign. The manual says that the upright one differs from CUDA's, so it is not used."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from compat.backends._layout import guarded
from compat.backends.ascend import backend
from compat.backends.ascend._driving import first_order, unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device


def _declines(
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
    declines=_declines,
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
    rois = torch.cat([images[:, None].float(), torch.where(finite, boxes, 0)], 1)
    maps = first_order(features.float().contiguous())
    pooled = mx_driving[""].roi_align_rotated(maps, rois, scale, ratio, *size, aligned, clockwise)
    return torch.where(finite[..., None, None], guarded(pooled), 0).to(features.dtype)
