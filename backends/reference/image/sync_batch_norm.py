"""Batch normalisation by statistics that a group of processes shares."""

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
    """Normalise each channel by the mean and the variance of a group of processes.

    Args:
        x: This process's values, `[batch, channels, pixels]`. It may be empty.
        weight: `[channels]` or `None`.
        bias: `[channels]` or `None`.
        eps: What is added to the variance.
        average: Takes this process's mean of something, `[channels]`, to the group's, and has a
            gradient. Every process must call it alike, since it is a collective.

    Returns:
        The result, with `x`'s shape and dtype, and the group's mean and biased variance. Those are
        `[channels]` in the working dtype, without gradients.
    """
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
