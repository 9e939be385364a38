"""What mx_driving's calls for mmcv's ops have in common."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._devices import product_of
from compat.backends._layout import guarded
from compat.backends._library import outside_the_graph
from compat.backends.ascend._libraries import mx_driving, unfit


def unfit_for(call: str, *args: Any, on_950: bool = False) -> Iterator[str]:
    """The reasons that hold for any call. Most have a kernel for the 910s alone."""
    yield from unfit(*args)
    yield from _lacking(call)
    if not on_950 and product_of(args[0].device) not in ("A2", "A3"):
        yield f"mx_driving has {call} for the 910B and 910C only"


@outside_the_graph
def _lacking(call: str) -> tuple[str, ...]:
    try:
        attrgetter(call)(mx_driving[""])
    except AttributeError:
        return (f"this mx_driving has no {call}",)
    return ()


def first_order(tensor: Tensor) -> Tensor:
    """An input for a call that would silently drop a second derivative. This makes it raise."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor
    return guarded(_FirstOrder.apply(tensor))  # type: ignore[no-untyped-call]


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad
