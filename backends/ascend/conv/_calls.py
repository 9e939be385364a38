"""Fits one deformable group to the vendor's two kernels, by padding and cutting.

The general kernel keeps a row of the output on the chip. The vendor swaps in a quick one for a
masked call of 256 or 512 channels, which takes every window for that of `padding=1`.
"""

from itertools import count
from math import prod

import torch
from torch import Tensor

from compat.backends._shared.layout import added, guarded, joined, padded_to, pieces
from compat.backends.ascend._libraries import mx_driving

Pair = tuple[int, int]
Window = tuple[Pair, Pair, Pair]  # Stride, padding and dilation.

CHANNELS = 64  # A call's come in multiples of this.
_QUICK_CHANNELS, _QUICK_WINDOW = (256, 512), ((1, 1), (1, 1), (1, 1))
_BUFFER = 46 * 1024  # Floats in a core's 192 KB, less a reserve.
_PER_SAMPLE = 13  # Floats of that buffer for each tap of each column.
_SMALLEST_MASK = 2.0**-60


def most_channels(x: Tensor, weight: Tensor) -> int:
    """In one call. It is 0 if the map is too wide, or the kernel too large, for any."""
    summed_apart = 512  # Past this, backward's partial sums overwrite each other.
    in_half_the_buffer = _BUFFER // 2 // _per_channel(weight)
    in_a_16_bit_stride = 8 * (2**16 - 1) // x.shape[3]
    return min(summed_apart, in_half_the_buffer, in_a_16_bit_stride) // CHANNELS * CHANNELS


def convolve(
    x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, window: Window
) -> Tensor:
    """One group, of any number of channels."""
    x, weight = padded_to(CHANNELS, x, 1), padded_to(CHANNELS, weight, 1)
    filters = weight if mask is None else padded_to(CHANNELS, weight, 0)
    whole, rest = divmod(x.shape[1], most := most_channels(x, weight))
    sizes = [most] * whole + [rest] * (rest > 0)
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
    """Groups whose channels fit one call as they are."""
    if mask is not None and groups == 1 and x.shape[1] in _QUICK_CHANNELS:
        return _call(x, offset, _divisible(mask), weight, window, groups)
    room = _BUFFER - x.shape[1] * _per_channel(weight)
    columns = room // _PER_SAMPLE // 64 * 64 // prod(weight.shape[2:])
    offsets = pieces(offset, columns, 3)
    masks = [None] * len(offsets) if mask is None else pieces(mask, columns, 3)
    # The kernel makes as many columns as the offsets have, and counts them from 0.
    strips = zip(count(0, columns * window[0][1]), offsets, masks)
    return joined(
        [_call(x, _moved_right(at, first), by, weight, window, groups) for first, at, by in strips],
        3,
    )


def _per_channel(weight: Tensor) -> int:
    """Floats of the buffer, in forward or in backward."""
    taps = prod(weight.shape[2:])
    return max(2 * taps + 8, taps + 16)


def _clear_of_the_quick_kernel(channels: int) -> list[int]:
    half = channels // 2
    return [half + CHANNELS, half - CHANNELS] if channels in _QUICK_CHANNELS else [channels]


def _divisible(mask: Tensor) -> Tensor:
    """The quick kernel divides by the mask to find its gradient, and a 16-bit sigmoid reaches 0."""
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
        return guarded(vendor.deform_conv2d(x, offset, weight, *window, groups, 1))
    return guarded(
        vendor.modulated_deform_conv2d(x, offset, mask, weight, None, *window, groups, 1)
    )
