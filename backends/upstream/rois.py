import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    differentiable,
    extension,
    packed,
    unfit,
    unfit_atomic_sums,
)

_LONGEST_SIDE = 2048  # In pixels, unless the map is larger.


def _rois(images: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([images[:, None].to(boxes.dtype), boxes], 1).contiguous()


def _align_declines(
    features: Tensor,
    images: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
    scale: float,
    ratio: int,
    largest: bool,
    aligned: bool,
) -> Iterator[str]:
    made = len(boxes) * features.shape[1] * math.prod(size)
    reasons = [*unfit(features, boxes, made=made, on_cpu=True), *unfit_atomic_sums()]
    if largest:
        reasons.append("mmcv's maximum skips NaN, and is -3e38 in a bin without samples")
    if not reasons:
        # This waits for the device, as the check of the images has: a huge RoI would hang mmcv.
        sides = boxes[:, 2:] * scale - boxes[:, :2] * scale
        if not ((sides >= 0) & (sides <= max(_LONGEST_SIDE, *features.shape[2:]))).all():
            reasons.append("an RoI is reversed, huge or not finite")
    yield from reasons


@backend.kernel(
    "roi_align",
    declines=_align_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; the mean only; no reversed, huge or non-finite RoI",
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
    rois, shape, unused = _rois(images, boxes), features.shape, boxes.new_empty(0)
    options = {
        "aligned_height": size[0],
        "aligned_width": size[1],
        "spatial_scale": scale,
        "sampling_ratio": max(ratio, 0),
        "pool_mode": 1,
        "aligned": aligned,
    }

    def forward(maps: Tensor) -> Tensor:
        output = maps.new_zeros(len(rois), shape[1], *size)
        extension().roi_align_forward(maps, rois, output, unused, unused, **options)
        return output

    def backward(grad: Tensor, _: Tensor) -> list[Tensor]:
        total = grad.new_zeros(shape)
        extension().roi_align_backward(grad, rois, unused, unused, total, **options)
        return [total]

    return differentiable(forward, backward, features.float()).to(features.dtype)


def _pool_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], scale: float
) -> Iterator[str]:
    return unfit(features, boxes, made=len(boxes) * features.shape[1] * math.prod(size))


@backend.kernel(
    "roi_pool", declines=_pool_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS
)
def roi_pool(
    features: Tensor, images: Tensor, boxes: Tensor, size: tuple[int, int], scale: float
) -> Tensor:
    """mmcv finds the pixels. They are read here, because its maximum skips NaN and -inf."""
    maps, (channels, height, width) = packed(features), features.shape[1:]
    finite = (boxes * scale).isfinite().all(1, keepdim=True)
    rois = _rois(images, torch.where(finite, boxes, 0))
    output = maps.new_zeros(len(rois), channels, *size)
    pixels = torch.full_like(output, -1, dtype=torch.int32)
    ordered = maps.detach().nan_to_num(torch.inf, None, -3.4e38)
    extension().roi_pool_forward(
        ordered,
        rois,
        output,
        pixels,
        pooled_height=size[0],
        pooled_width=size[1],
        spatial_scale=scale,
    )
    planes = images[:, None] * channels + torch.arange(channels, device=images.device)
    places = planes[:, :, None, None] * (height * width) + pixels.clamp(min=0)
    values = maps.flatten().index_select(0, places.flatten()).view_as(output)
    return torch.where((pixels >= 0) & finite[:, :, None, None], values, 0).to(features.dtype)
