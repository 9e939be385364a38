"""RoIPool and precise RoI pooling by mmcv."""

import torch
from torch import Tensor

from compat.backends._shared.rois.corrections import with_images
from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv import contiguous_float, new_result
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension
from compat.backends.upstream.rois._pooling import Size, bin_options, pooled_values, upright_sides
from compat.backends.upstream.rois._screening import SCALE_IN_RANGE, pool_safely

_EVERY_PIXEL = 0  # The sampling ratio of a kernel whose work grows with an RoI's area.


@mmcv_kernel("roi_pool", on_npu="roi_pool_forward_npu", values_made=pooled_values)
def roi_pool(features: Tensor, images: Tensor, boxes: Tensor, size: Size, scale: float) -> Tensor:
    """Have mmcv find the pixels, and read them here, since its maximum skips NaN and -inf."""
    maps = contiguous_float(features)
    _, channels, height, width = maps.shape
    finite = (boxes * scale).isfinite().all(1, keepdim=True)
    rois = with_images(images, torch.where(finite, boxes, 0))
    output = maps.new_zeros(len(rois), channels, *size)
    pixels = torch.full_like(output, -1, dtype=torch.int32)
    ordered = maps.detach().nan_to_num(torch.inf, None, -3.4e38)
    mmcv_extension.roi_pool_forward(ordered, rois, output, pixels, **bin_options(size, scale))
    planes = images[:, None] * channels + torch.arange(channels, device=images.device)
    places = planes[:, :, None, None] * (height * width) + pixels.clamp(0, height * width - 1)
    values = maps.flatten().index_select(0, places.flatten()).view_as(output)
    return torch.where((pixels >= 0) & finite[:, :, None, None], values, 0).to(features.dtype)


@mmcv_kernel(
    "prroi_pool",
    declines=declines_if_deterministic,
    values_made=pooled_values,
    limits=[SCALE_IN_RANGE],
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

    return pool_safely(pool, features, images, boxes, scale, _EVERY_PIXEL, upright_sides)
