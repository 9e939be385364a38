"""Deformable convolution by mx_driving, which takes one deformable group in a call."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor

from compat._base import tf32
from compat.backends import Limit
from compat.backends._shared.layout import added, joined, pieces
from compat.backends._shared.vendor_limits import NO_EMPTY_TENSOR, under_2_31
from compat.backends.ascend import backend
from compat.backends.ascend._driving import RECENT_CHIP, missing_from_driving
from compat.backends.ascend._libraries import mx_driving, on_its_device
from compat.backends.ascend.conv._calls import (
    CHANNEL_MULTIPLE,
    Pair,
    Window,
    convolve,
    convolve_groups,
    most_channels,
)


def _declines(x: Tensor, offset: Tensor, mask: Tensor | None, *_: Any) -> tuple[str, ...]:
    call = "deform_conv2d" if mask is None else "modulated_deform_conv2d"
    return missing_from_driving(call, x.device)


def _most_values(x: Tensor, offset: Tensor, weight: Tensor) -> int:
    """Return the size of the map or of its samples, whichever is larger, in one call."""
    channels = min(most_channels(x, weight), x.shape[1] + CHANNEL_MULTIPLE)
    samples = prod(offset.shape[2:]) * prod(weight.shape[2:])
    return len(x) * channels * max(prod(x.shape[2:]), samples)


@backend.kernel(
    "deform_conv",
    needs=mx_driving,
    declines=_declines,
    limits=[
        RECENT_CHIP,
        NO_EMPTY_TENSOR,
        Limit(
            "a 3 by 3 kernel if there is a mask",
            lambda mask, weight: mask is None or weight.shape[2:] == (3, 3),
        ),
        Limit(
            "a map up to 8,191 wide and up to 180 taps",
            lambda x, weight: most_channels(x, weight) > 0,
        ),
        under_2_31("values in a tensor", _most_values),
    ],
    uses_tf32=tf32.in_convolutions,
)
@on_its_device
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    x, weight, window = x.float(), weight.float(), (stride, padding, dilation)
    offset = _clear_of_the_edge(offset.float(), x.shape[2:], weight.shape[2:], window)
    offsets = offset.chunk(deform_groups, 1)
    masks = [None] * deform_groups if mask is None else mask.float().chunk(deform_groups, 1)
    together = _groups_in_a_call(x, weight, groups, deform_groups)
    shared = x.shape[1] // deform_groups  # The channels that share their offsets.
    depth, outputs = together * weight.shape[1], []
    bundles = pieces(weight, together * len(weight) // groups, 0)
    for first, filters in zip(range(0, x.shape[1], depth), bundles, strict=True):
        if together > 1:
            maps, at = x[:, first : first + depth], first // shared
            outputs.append(convolve_groups(maps, offsets[at], masks[at], filters, window, together))
            continue
        # Each run of channels lies in one group and in one deformable group.
        cuts = [first, *range((first // shared + 1) * shared, first + depth, shared)]
        parts = []
        for low, high in pairwise([*cuts, first + depth]):
            maps, taps, at = x[:, low:high], filters[:, low - first : high - first], low // shared
            parts.append(convolve(maps, offsets[at], masks[at], taps, window))
        outputs.append(added(parts))
    result = joined(outputs, 1)
    if bias is not None:  # The vendor accepts one, and drops it.
        result = result + bias.float()[:, None, None]
    return result.contiguous().to(dtype)


def _groups_in_a_call(x: Tensor, weight: Tensor, groups: int, deform_groups: int) -> int:
    """Return the most groups that share their offsets and fit one call without padding."""
    depth, outputs, shared = weight.shape[1], len(weight) // groups, x.shape[1] // deform_groups
    if depth % 8:  # The kernel copies a group's channels in blocks of 8.
        return 1
    for count in range(min(groups, most_channels(x, weight) // depth), 1, -1):
        aligned = count * depth % CHANNEL_MULTIPLE == count * outputs % CHANNEL_MULTIPLE == 0
        if aligned and shared % (count * depth) == 0:
            return count
    return 1


def _clear_of_the_edge(
    offset: Tensor, size: Sequence[int], sides: Sequence[int], window: Window
) -> Tensor:
    """Move each tap that is off the map, or not finite, to -2, where it touches no pixel.

    A tap at exactly -1, as zero offsets give, then has no gradient, though the vendor gives it one.
    """
    stride, padding, dilation = window
    moved = []
    for axis, shift in enumerate(offset.unflatten(1, (-1, *sides, 2)).unbind(4)):
        taps = torch.arange(sides[axis], device=offset.device) * dilation[axis] - padding[axis]
        sites = torch.arange(offset.shape[2 + axis], device=offset.device) * stride[axis]
        start = (taps[:, None] + sites).float()
        start = start[:, None] if axis else start[:, None, :, None]
        place = shift.detach() + start
        moved.append(torch.where((place > -1) & (place < size[axis]), shift, -2 - start))
    return torch.stack(moved, 4).flatten(1, 4)
