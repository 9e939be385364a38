"""The arithmetic around the two convolutions of a switchable atrous layer."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from compat._base.precision import widen


def filter_statistics(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return each filter's mean and standard deviation, both as `[out, 1, 1, 1]`."""
    filters = widen(weight).flatten(1)
    return filters.mean(1).view(-1, 1, 1, 1), (filters.var(1) + 1e-5).sqrt().view(-1, 1, 1, 1)


def near_and_far_weights(
    weight: Tensor, gamma: Tensor, beta: Tensor, difference: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the standardised weight of the near convolution, and that plus `difference`."""
    mean, deviation = filter_statistics(weight)
    near = gamma * ((weight - mean) / deviation) + beta
    return near.to(weight.dtype), (near + difference).to(weight.dtype)


def with_context(x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    """Add to maps `x` what `layer` makes of their mean over all pixels."""
    return x + layer(x.mean((2, 3), keepdim=True))


def local_mean(x: Tensor) -> Tensor:
    """Return the mean of each pixel's 5 by 5 window, with the maps reflected at the edges."""
    return functional.avg_pool2d(functional.pad(x, (2, 2, 2, 2), mode="reflect"), 5, stride=1)


def blend(switch: Tensor, near: Tensor, far: Tensor) -> Tensor:
    """Mix two results: `near` where `switch` is 1, and `far` where it is 0."""
    return switch * near + (1 - switch) * far
