"""CARAFE's upsampling, one tap of the kernels at a time."""

import torch
from torch import Tensor

from compat._base.padding import pad
from compat._base.precision import widen
from compat.backends.reference import backend


@backend.kernel("carafe")
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    """Upsample `features` by the kernels in `masks`, as `compat._ops.image.carafe` states."""
    batch, channels, height, width = features.shape
    padded = pad(widen(features).contiguous(), (size // 2,) * 4)
    padded = torch.unflatten(padded, 1, (groups, channels // groups))[:, :, :, None, None]
    # Each of the scale x scale phases is a map of the input's size, so a tap needs only views.
    taps = masks.to(padded.dtype).reshape(batch, groups, 1, size**2, height, scale, width, scale)
    taps = taps.permute(3, 0, 1, 2, 5, 7, 4, 6).contiguous()
    total = padded.new_zeros(())
    for tap, weights in enumerate(taps.unbind()):
        row, column = divmod(tap, size)
        total = total.addcmul(padded[..., row : row + height, column : column + width], weights)
    shuffled = total.to(features.dtype).permute(0, 1, 2, 5, 3, 6, 4)
    return shuffled.reshape(batch, channels, height * scale, width * scale)
