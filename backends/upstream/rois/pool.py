"""RoIPool and precise RoI pooling by mmcv."""

from functools import partial

import torch
from torch import Tensor

from compat.backends._shared.rois.corrections import with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv import contiguous_float, new_result
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension, on_a_gpu
from compat.backends.upstream.rois._pooling import Size, bin_options, pooled_values, upright_sides
from compat.backends.upstream.rois._screening import SCALE_IN_RANGE, Reach, pool_safely, reach_of

_EVERY_PIXEL = 0  # The sampling ratio of a kernel whose work grows with an RoI's area.


@mmcv_kernel(
    "roi_pool", on_npu="roi_pool_forward_npu", values_made=pooled_values, checks_indices=True
)
def roi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float) -> Tensor:
    pool = partial(_largest_pixels, features, size, scale)
    if on_a_gpu(boxes):
        reach = Reach(torch.finfo(torch.float32).max / max(1, abs(scale)))
        return pool_safely("roi_pool", pool, features, images, boxes, reach)
    is_finite = (boxes * scale).isfinite().all(1, keepdim=True)
    pooled = pool(with_images(images, boxes.where(is_finite, 0)))
    return pooled.where(is_finite[..., None, None], 0)


def _largest_pixels(features: Tensor, size: Size, scale: float, rois: Tensor) -> Tensor:
    """Have mmcv find the pixels, and read them here, since its maximum skips NaN and -inf."""
    maps = contiguous_float(features)
    _, channels, height, width = maps.shape
    unread = new_result(maps, (len(rois), channels, *size))
    pixels = torch.full_like(unread, -1, dtype=torch.int32)
    ordered = maps.detach().nan_to_num(torch.inf, None, -3.4e38)
    mmcv_extension.roi_pool_forward(ordered, rois, unread, pixels, **bin_options(size, scale))
    planes = torch.arange(channels, device=rois.device).add(rois[:, :1].long(), alpha=channels)
    places = pixels.clamp(0, height * width - 1).add(planes[..., None, None], alpha=height * width)
    values = maps.flatten().index_select(0, places.flatten()).view_as(pixels)
    return values.masked_fill(pixels < 0, 0).to(features.dtype)


@mmcv_kernel(
    "prroi_pool",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE],
    checks_indices=True,
    note="a huge RoI is an error",
)
def prroi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float) -> Tensor:
    options, learns_boxes = bin_options(size, scale), boxes.requires_grad

    def forward(maps: Tensor, rois: Tensor) -> Tensor:
        output = new_result(maps, (len(rois), maps.shape[1], *size))
        mmcv_extension.prroi_pool_forward(maps, rois, output, **options)
        return output

    def backward(grad: Tensor, maps: Tensor, rois: Tensor) -> list[Tensor]:
        grad_maps, grad_rois = torch.zeros_like(maps), torch.zeros_like(rois)
        mmcv_extension.prroi_pool_backward(grad, rois, grad_maps, **options)
        if learns_boxes:
            given = forward(maps, rois), grad, maps, rois
            mmcv_extension.prroi_pool_coor_backward(*given, grad_rois, **options)
        return [grad_maps, grad_rois]

    def pool(rois: Tensor) -> Tensor:
        return differentiable(forward, backward, features.float(), rois).to(features.dtype)

    reach = reach_of(features, scale, _EVERY_PIXEL, upright_sides)
    return pool_safely("prroi_pool", pool, features, images, boxes, reach)
