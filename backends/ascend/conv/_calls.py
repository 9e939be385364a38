"""Fits one deformable group to the vendor's two kernels, by padding and cutting.

The general kernel keeps a row of the output on the chip. The vendor swaps in a quick one for a
masked call of 256 or 512 channels, which takes every window for that of `padding=1`.
"""

from itertools import count
from math import prod

import torch
from torch import Tensor

from compat.backends._shared.layout import added, joined, padded_to, pieces
from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.ascend._libraries import mx_driving

Pair = tuple[int, int]
Window = tuple[Pair, Pair, Pair]  # Stride, padding and dilation.

CHANNEL_MULTIPLE = 64  # A call's come in multiples of this.
_QUICK_CHANNELS, _QUICK_WINDOW = (256, 512), ((1, 1), (1, 1), (1, 1))
_BUFFER = 46 * 1024  # Floats in a core's 192 KB, less a reserve.
_PER_SAMPLE = 13  # Floats of that buffer for each tap of each column.
_SMALLEST_MASK = 2.0**-60


def most_channels(x: Tensor, weight: Tensor) -> int:
    """Return the most channels that one call takes, or 0 if the map or the kernel is too large."""
    summed_apart = 512  # Past this, backward's partial sums overwrite each other.
    in_half_the_buffer = _BUFFER // 2 // _floats_per_channel(weight)
    in_a_16_bit_stride = 8 * (2**16 - 1) // x.shape[3]
    return (
        min(summed_apart, in_half_the_buffer, in_a_16_bit_stride)
        // CHANNEL_MULTIPLE
        * CHANNEL_MULTIPLE
    )


def convolve(
    x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, window: Window
) -> Tensor:
    """Convolve one group of any number of channels, in as many calls as that takes."""
    x, weight = padded_to(CHANNEL_MULTIPLE, x, 1), padded_to(CHANNEL_MULTIPLE, weight, 1)
    filters = weight if mask is None else padded_to(CHANNEL_MULTIPLE, weight, 0)
    most = most_channels(x, weight)
    sizes = [min(most, x.shape[1] - first) for first in range(0, x.shape[1], most)]
    if mask is not None and window != _QUICK_WINDOW:
        sizes = [part for size in sizes for part in _clear_of_the_quick_kernel(size)]
    if len(sizes) == 1:
        return convolve_groups(x, offset, mask, filters, window, 1)[:, : len(weight)]
    parts = zip(x.split(sizes, 1), filters.split(sizes, 1), strict=True)
    results = [convolve_groups(maps, offset, mask, taps, window, 1) for maps, taps in parts]
    return added(results)[:, : len(weight)]


def convolve_groups(
    x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, window: Window, groups: int
) -> Tensor:
    """Convolve groups whose channels fit one call as they are, in strips of columns."""
    if mask is not None and groups == 1 and x.shape[1] in _QUICK_CHANNELS:
        return _call(x, offset, _away_from_zero(mask), weight, window, groups)
    room = _BUFFER - x.shape[1] * _floats_per_channel(weight)
    columns = room // _PER_SAMPLE // 64 * 64 // prod(weight.shape[2:])
    offsets = pieces(offset, columns, 3)
    masks = [None] * len(offsets) if mask is None else pieces(mask, columns, 3)
    # The kernel makes as many columns as the offsets have, and counts them from 0.
    strips = zip(count(0, columns * window[0][1]), offsets, masks)
    outputs = [
        _call(x, _moved_right(strip_offset, first), strip_mask, weight, window, groups)
        for first, strip_offset, strip_mask in strips
    ]
    return joined(outputs, 3)


def _floats_per_channel(weight: Tensor) -> int:
    """Return how much of the buffer a channel takes, in forward or in backward if that is more."""
    taps = prod(weight.shape[2:])
    return max(2 * taps + 8, taps + 16)


def _clear_of_the_quick_kernel(channels: int) -> list[int]:
    """Split a count of channels that would select the quick kernel into two that do not."""
    half = channels // 2
    return (
        [half + CHANNEL_MULTIPLE, half - CHANNEL_MULTIPLE]
        if channels in _QUICK_CHANNELS
        else [channels]
    )


def _away_from_zero(mask: Tensor) -> Tensor:
    """Move a learned mask away from 0, which a 16-bit sigmoid reaches.

    The quick kernel divides by the mask to find its gradient.
    """
    if not (mask.requires_grad and torch.is_grad_enabled()):
        return mask
    return torch.where(mask.abs() < _SMALLEST_MASK, mask + 2 * _SMALLEST_MASK, mask)


def _moved_right(offset: Tensor, pixels: int) -> Tensor:
    if pixels == 0:
        return offset
    down, across = offset.unflatten(1, (-1, 2)).unbind(2)
    return torch.stack([down, across + pixels], 2).flatten(1, 2)


def _call(
    x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, window: Window, groups: int
) -> Tensor:
    vendor = mx_driving[""]
    if mask is None:
        return with_safe_gradient(vendor.deform_conv2d(x, offset, weight, *window, groups, 1))
    return with_safe_gradient(
        vendor.modulated_deform_conv2d(x, offset, mask, weight, None, *window, groups, 1)
    )
