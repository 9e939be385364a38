"""CARAFE's upsampling in C++."""

from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.modes import under_transforms
from compat.backends.cpu import backend
from compat.backends.cpu.image._windows import FINE, window_sums


@backend.kernel("carafe", gives_way=under_transforms)
def carafe(features: Tensor, masks: Tensor, size: int, groups: int, scale: int) -> Tensor:
    batch, channels, height, width = features.shape
    shape, fine = [batch * groups, channels // groups, height, width], masks.shape[2:]
    source = widen(features).reshape(shape)  # Each group is an image of its own.
    weights = masks.to(source.dtype).reshape(batch * groups, size * size, *fine)
    upsampled = window_sums(weights, source, FINE, shape, size, [1, 1], scale)
    return upsampled.view(batch, channels, *fine).to(features.dtype)
