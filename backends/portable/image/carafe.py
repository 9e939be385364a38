"""CARAFE as one small matrix product for each input pixel: its window times its kernels."""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends import Limit
from compat.backends._shared.modes import under_transforms_or_compile
from compat.backends._shared.recompute import recomputed
from compat.backends.portable import backend

_VALUES = 2**22  # Of windows, copied at a time on a CPU; an accelerator takes 8 times as many.


# Torch 2.6 refuses to pad a tensor whose last axis is empty.
@backend.kernel(
    "carafe",
    declines=under_transforms_or_compile,
    limits=[Limit("at least one channel", lambda features: features.shape[1] > 0)],
)
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    """Upsample a run of channels at a time, and copy their windows again in backward."""
    batch, channels, height, width = features.shape
    grouped = widen(features).reshape(batch, groups, channels // groups, height, width)
    kernels = masks.to(grouped.dtype).reshape(batch, groups, size**2, height, scale, width, scale)
    kernels = kernels.permute(0, 1, 3, 5, 4, 6, 2).reshape(-1, scale**2, size**2)
    at_once = _VALUES if features.device.type == "cpu" else 8 * _VALUES
    length = max(1, at_once // max(1, len(kernels) * size**2))
    parts = [_reassembled(part, kernels, size, scale) for part in grouped.split(length, 2)]
    upsampled = torch.cat(parts, 2).to(features.dtype)
    return upsampled.reshape(batch, channels, height * scale, width * scale).contiguous()


@recomputed
def _reassembled(maps: Tensor, kernels: Tensor, size: int, scale: int) -> Tensor:
    """Upsample `[batch, groups, channels, height, width]`, adding a `scale` axis to each side."""
    batch, groups, channels, height, width = maps.shape
    padded = pad(maps.permute(0, 1, 3, 4, 2), (0, 0) + (size // 2,) * 4).contiguous()
    # Before CANN 8.3, an NPU would take the gradient of `unfold` on the host.
    columns = torch.stack([padded.narrow(2, row, height) for row in range(size)], 4)
    windows = torch.stack([columns.narrow(3, column, width) for column in range(size)], 5)
    pixels = torch.bmm(kernels, windows.view(len(kernels), size**2, channels))
    pixels = pixels.view(batch, groups, height, width, scale, scale, channels)
    return pixels.permute(0, 1, 6, 2, 4, 3, 5)
