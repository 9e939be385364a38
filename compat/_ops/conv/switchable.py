"""The arithmetic around the two convolutions of a switchable atrous layer."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from compat._base.precision import widen


def filter_statistics(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each filter's mean and standard deviation."""
    filters = widen(weight).flatten(1)
    return filters.mean(1).view(-1, 1, 1, 1), (filters.var(1) + 1e-5).sqrt().view(-1, 1, 1, 1)


def near_and_far_weights(
    weight: Tensor, gamma: Tensor, beta: Tensor, difference: Tensor
) -> tuple[Tensor, Tensor]:
    mean, deviation = filter_statistics(weight)
    near = gamma * ((weight - mean) / deviation) + beta
    return near.to(weight.dtype), (near + difference).to(weight.dtype)


def with_context(x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    return x + layer(x.mean((2, 3), keepdim=True))


def local_mean(x: Tensor) -> Tensor:
    return functional.avg_pool2d(functional.pad(x, (2, 2, 2, 2), mode="reflect"), 5, stride=1)


def blend(switch: Tensor, near: Tensor, far: Tensor) -> Tensor:
    return switch * near + (1 - switch) * far
