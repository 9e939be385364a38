import math
from collections.abc import Iterator

import torch
from torch import Tensor

from compat.backends._shared.rois.corrections import with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import mmcv
from compat.backends.upstream._mmcv import (
    LIMITS,
    UP_TO_FLOAT32,
    packed,
    unfit,
    unwritten,
)
from compat.backends.upstream._mmcv_launch import extension
from compat.backends.upstream.rois._pooling import Size, bins, upright_sides
from compat.backends.upstream.rois._screening import pool_safely, unfit_to_sample

_EVERY_PIXEL = 0  # The sampling ratio of a kernel whose work grows with an RoI's area.


def _pool_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float
) -> Iterator[str]:
    made = len(boxes) * features.shape[1] * math.prod(size)
    return unfit(features, boxes, made=made, on_npu="roi_pool_forward_npu")


@backend.kernel(
    "roi_pool", declines=_pool_declines, needs=mmcv, dtypes=UP_TO_FLOAT32, limits=LIMITS
)
def roi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float) -> Tensor:
    """mmcv finds the pixels. They are read here, because its maximum skips NaN and -inf."""
    maps, (channels, height, width) = packed(features), features.shape[1:]
    finite = (boxes * scale).isfinite().all(1, keepdim=True)
    rois = with_images(images, torch.where(finite, boxes, 0))
    output = maps.new_zeros(len(rois), channels, *size)
    pixels = torch.full_like(output, -1, dtype=torch.int32)
    ordered = maps.detach().nan_to_num(torch.inf, None, -3.4e38)
    extension.roi_pool_forward(ordered, rois, output, pixels, **bins(size, scale))
    planes = images[:, None] * channels + torch.arange(channels, device=images.device)
    places = planes[:, :, None, None] * (height * width) + pixels.clamp(0, height * width - 1)
    values = maps.flatten().index_select(0, places.flatten()).view_as(output)
    return torch.where((pixels >= 0) & finite[:, :, None, None], values, 0).to(features.dtype)


def _precise_declines(
    features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float
) -> Iterator[str]:
    return unfit_to_sample(features, boxes, size, scale, upright_sides)


@backend.kernel(
    "prroi_pool",
    declines=_precise_declines,
    needs=mmcv,
    dtypes=UP_TO_FLOAT32,
    limits=f"{LIMITS}; no huge RoI; finite RoIs off a GPU",
)
def prroi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float) -> Tensor:
    options, learns_boxes = bins(size, scale), boxes.requires_grad

    def forward(maps: Tensor, rois: Tensor) -> Tensor:
        output = unwritten(maps, (len(rois), maps.shape[1], *size))
        extension.prroi_pool_forward(maps, rois, output, **options)
        return output

    def backward(grad: Tensor, maps: Tensor, rois: Tensor) -> list[Tensor]:
        grads = [torch.zeros_like(maps), torch.zeros_like(rois)]
        extension.prroi_pool_backward(grad, rois, grads[0], **options)
        if learns_boxes:
            given = forward(maps, rois), grad, maps, rois
            extension.prroi_pool_coor_backward(*given, grads[1], **options)
        return grads

    def pool(rois: Tensor) -> Tensor:
        return differentiable(forward, backward, features.float(), rois).to(features.dtype)

    return pool_safely(pool, features, images, boxes, scale, _EVERY_PIXEL, upright_sides)
