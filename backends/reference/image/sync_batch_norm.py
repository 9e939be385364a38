from collections.abc import Callable

from torch import Tensor

from compat._base.precision import AtLeastFloat32, widen
from compat.backends.reference import backend


@backend.kernel("sync_batch_norm")
def sync_batch_norm(
    x: Tensor,
    weight: AtLeastFloat32 | None,
    bias: AtLeastFloat32 | None,
    eps: float,
    average: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """`average` takes a statistic of this process to that of its group."""
    wide, count = widen(x), max(x.shape[0] * x.shape[2], 1)
    mean = average(wide.sum((0, 2)) / count)
    centred = wide - mean[:, None]
    variance = average(centred.square().sum((0, 2)) / count)
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * weight.to(wide.dtype)
    y = centred * scale[:, None]
    if bias is not None:
        y = y + bias.to(wide.dtype)[:, None]
    return y.to(x.dtype), mean.detach(), variance.detach()
