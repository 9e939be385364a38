"""CARAFE upsampling by mmcv's tiled kernel, or by its naive one where that cannot run."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from compat.backends._shared.vendor_autograd import differentiable
from compat.backends.upstream._mmcv_kernel import declines_if_deterministic, mmcv_kernel
from compat.backends.upstream._mmcv_launch import mmcv_extension

_MOST_TAPS = 384  # The tiled kernel holds each pixel's masks, over all groups, in shared memory.
_THREADS_A_MASK_VALUE = 32  # In its backward, which counts them in 32 bits.


def _is_tiled(masks: Tensor) -> bool:
    """Tell whether the tiled kernel can run. The naive one is slower, and sums with atomics."""
    return masks.shape[1] <= _MOST_TAPS and masks.numel() * _THREADS_A_MASK_VALUE < 2**31 - 1024


def _declines(features: Tensor, masks: Tensor, *_: Any) -> Iterator[str]:
    if not _is_tiled(masks):
        yield from declines_if_deterministic()


@mmcv_kernel(
    "carafe", declines=_declines, values_made=lambda features, scale: features.numel() * scale**2
)
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    options: dict[str, Any] = {"kernel_size": size, "group_size": groups, "scale_factor": scale}
    forward = partial(_tiled if _is_tiled(masks) else _naive, **options)
    backward = partial(_tiled_backward if _is_tiled(masks) else _naive_backward, **options)
    # In 16 bits mmcv would round every partial sum.
    return differentiable(forward, backward, features.float(), masks.float()).to(features.dtype)


def _tiled(maps: Tensor, masks: Tensor, **options: int) -> Tensor:
    output = maps.new_empty(*maps.shape[:2], *masks.shape[2:])
    with_channels_last = map(torch.empty_like, (maps, output, masks))
    mmcv_extension.carafe_forward(maps, masks, *with_channels_last, output, **options)
    return output


def _tiled_backward(grad: Tensor, maps: Tensor, masks: Tensor, **options: int) -> list[Tensor]:
    pixels = maps.permute(0, 2, 3, 1).contiguous()
    with_channels_last = map(torch.empty_like, (grad, grad, maps, masks))
    grads = [torch.empty_like(maps), torch.empty_like(masks)]
    mmcv_extension.carafe_backward(grad, pixels, masks, *with_channels_last, *grads, **options)
    return grads


def _naive(maps: Tensor, masks: Tensor, **options: int) -> Tensor:
    output = maps.new_zeros(*maps.shape[:2], *masks.shape[2:])
    mmcv_extension.carafe_naive_forward(maps, masks, output, **options)
    return output


def _naive_backward(grad: Tensor, maps: Tensor, masks: Tensor, **options: int) -> list[Tensor]:
    grads = [torch.zeros_like(maps), torch.zeros_like(masks)]
    mmcv_extension.carafe_naive_backward(grad, maps, masks, *grads, **options)
    return grads
