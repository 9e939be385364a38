"""The vendor takes one deformable group of 64n channels, so a call is cut up and padded to fit."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from compat.backends import _tf32
from compat.backends._layout import added, guarded, joined, padded_to
from compat.backends.ascend import backend
from compat.backends.ascend._driving import unfit_for
from compat.backends.ascend._libraries import mx_driving, on_its_device

_CHANNELS = 64
_Pair = tuple[int, int]


def _declines(
    x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor, *rest: Any
) -> Iterator[str]:
    call = "deform_conv2d" if mask is None else "modulated_deform_conv2d"
    yield from unfit_for(call, x, offset, mask, weight, *rest)
    if weight.shape[2] != weight.shape[3]:
        yield "the kernel is not square"
    elif mask is not None and weight.shape[2] != 3:
        yield "with a mask, the kernel must be 3 by 3"


@backend.kernel(
    "deform_conv",
    declines=_declines,
    needs=mx_driving,
    limits="a 910 only; square kernels, and 3 by 3 with a mask; no empty tensor",
    uses_tf32=_tf32.in_convolutions,
)
@on_its_device
def deform_conv(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: _Pair,
    padding: _Pair,
    dilation: _Pair,
    groups: int,
    deform_groups: int,
    dtype: torch.dtype,
) -> Tensor:
    x, weight, window = x.float(), weight.float(), (stride, padding, dilation)
    offset = _clear_of_the_edge(offset.float(), x.shape[2:], weight.shape[2], *window)
    offsets = offset.chunk(deform_groups, 1)
    masks = [None] * deform_groups if mask is None else mask.float().chunk(deform_groups, 1)
    if deform_groups == 1 and x.shape[1] % _CHANNELS == len(weight) % _CHANNELS == 0:
        result = _convolve(x, offsets[0], masks[0], weight, window, groups)
    else:
        depth, shared, outputs = weight.shape[1], x.shape[1] // deform_groups, []
        for first, filters in zip(range(0, x.shape[1], depth), weight.chunk(groups), strict=True):
            # Each run of channels lies in one group and in one deformable group.
            cuts = [first, *range((first // shared + 1) * shared, first + depth, shared)]
            parts = []
            for low, high in pairwise([*cuts, first + depth]):
                maps, taps = x[:, low:high], filters[:, low - first : high - first]
                at = low // shared
                parts.append(_convolve(maps, offsets[at], masks[at], taps, window, 1))
            outputs.append(added(parts))
        result = joined(outputs, 1)
    if bias is not None:  # The vendor accepts one, and drops it.
        result = result + bias.float()[:, None, None]
    return result.contiguous().to(dtype)


def _clear_of_the_edge(
    offset: Tensor, size: Sequence[int], side: int, stride: _Pair, padding: _Pair, dilation: _Pair
) -> Tensor:
    """Moves each tap that is off the map, or not finite, to -2, where it touches no pixel.

    A tap at exactly -1, as zero offsets give, then has no gradient, whatever the vendor does there.
    """
    moved = []
    for axis, shift in enumerate(offset.unflatten(1, (-1, side, side, 2)).unbind(4)):
        taps = torch.arange(side, device=offset.device) * dilation[axis] - padding[axis]
        sites = torch.arange(offset.shape[2 + axis], device=offset.device) * stride[axis]
        start = (taps[:, None] + sites).float()
        start = start[:, None] if axis else start[:, None, :, None]
        place = shift.detach() + start
        moved.append(torch.where((place > -1) & (place < size[axis]), shift, -2 - start))
    return torch.stack(moved, 4).flatten(1, 4)


def _convolve(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: tuple[_Pair, _Pair, _Pair],
    groups: int,
) -> Tensor:
    vendor, outputs = mx_driving[""], len(weight)
    if groups == 1:
        x, weight = padded_to(_CHANNELS, x, 1), padded_to(_CHANNELS, weight, 1)
    if mask is None:
        return guarded(vendor.deform_conv2d(x, offset, weight, *window, groups, 1))
    weight = padded_to(_CHANNELS, weight, 0)
    result = vendor.modulated_deform_conv2d(x, offset, mask, weight, None, *window, groups, 1)
    return guarded(result)[:, :outputs]
