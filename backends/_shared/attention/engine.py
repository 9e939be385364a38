"""What the ops of attention ask of a backend, and what its ways to answer have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from compat.backends._shared.attention.call import Call, has_whole_rows

Three = tuple[Tensor, Tensor, Tensor]


class Results(NamedTuple):
    """Attention's results and their gradients. `lse` is huge for a query that saw no key."""

    out: Tensor
    lse: Tensor
    grad_out: Tensor
    grad_lse: Tensor | None


class Engine(ABC):
    """Computes one call's results or its gradients, in `dtype` and without autograd."""

    def __init__(self, call: Call, dtype: torch.dtype) -> None:
        self.call, self.dtype = call, dtype

    @abstractmethod
    def forward(self, seed: Tensor | None, with_lse: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the result, the log-sum-exp, and the state from which backward repeats dropout.

        Args:
            seed: Two random int64 on the device, if there is dropout.
            with_lse: Whether the caller reads the log-sum-exp. If not, only backward does.
        """

    @abstractmethod
    def backward(
        self,
        results: Results,
        state: Tensor | None,
        grad_slopes: Tensor | None,
        grad_bias: Tensor | None,
    ) -> Three:
        """Return the gradients of `q`, `k` and `v`, and add to those of the tables if given."""


# The ops take an engine's name, since they cannot take a function.
ENGINES: dict[str, Callable[[Call, torch.dtype], Engine]] = {}
# The engines whose state for dropout is this many int64 on the host, and not two on the device.
STATE_ON_THE_HOST: dict[str, int] = {}


def with_lse_as_a_channel(
    out: Tensor, grad_out: Tensor, grad_lse: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return `out` and its gradient, with a channel that passes on the log-sum-exp's gradient.

    A fused backward takes `grad_out · out` from the gradient of each weight. One more channel,
    in which the values must be 0, adds `grad_lse` to that.
    """
    if grad_lse is None:
        return out, grad_out
    return torch.cat([out, -grad_lse[..., None].to(out.dtype)], -1), pad(grad_out, (0, 1), value=1)


def fitted(x: Tensor, depth: int, alignment: int) -> Tensor:
    """Return `x` padded with zeros to at least `depth`, in rows that a kernel can load as vectors.

    Its depth, its start and its other strides are then multiples of `alignment`.
    """
    if missing := depth + -depth % alignment - x.shape[-1]:
        x = pad(x, (0, missing))
    steps = *x.stride()[:-1], x.storage_offset()
    if has_whole_rows(x) and not any(step % alignment for step in steps):
        return x
    return x.clone(memory_format=torch.contiguous_format)
