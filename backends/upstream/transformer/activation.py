"""Activations and their gated forms by Transformer Engine."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat.backends._shared.vendor_autograd import with_safe_gradient
from compat.backends.upstream.transformer._engine import (
    engine_declines,
    engine_extension,
    engine_kernel,
    gives_way_if_mixed,
    in_one_dtype,
)

_GATED = {
    "gelu": "geglu",
    "qgelu": "qgeglu",
    "silu": "swiglu",
    "sigmoid": "glu",
    "relu": "reglu",
    "srelu": "sreglu",
}


def _activation_declines(
    x: Tensor, function: str, gated: bool, dtype: torch.dtype
) -> Iterator[str]:
    yield from engine_declines()
    if not hasattr(engine_extension(), _GATED[function] if gated else function):
        yield "this Transformer Engine lacks that activation"


@engine_kernel(
    "activation",
    declines=_activation_declines,
    gives_way=lambda x, function, gated, dtype: gives_way_if_mixed(dtype, x),
)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    name = _GATED[function] if gated else function
    y: Tensor = _Activation.apply(name, *in_one_dtype(dtype, x))  # type: ignore[no-untyped-call]
    return with_safe_gradient(y).to(dtype)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, x: Tensor) -> Any:
        ctx.name_of_backward = f"d{name}"
        ctx.save_for_backward(x)
        with torch.cuda.device_of(x):
            return getattr(engine_extension(), name)(x, None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        backward = getattr(engine_extension(), ctx.name_of_backward)
        return None, backward(grad.contiguous(), *ctx.saved_tensors, None)
