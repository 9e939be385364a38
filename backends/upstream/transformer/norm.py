"""Transformer Engine's norms and activations. Its rotary kernel takes angles, and ours tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._base.aliases import is_replaced
from compat.backends._shared.layout import guarded
from compat.backends.upstream import backend
from compat.backends.upstream._libraries import transformer_engine, unfit_for_cuda_kernel

_GATED = {
    "gelu": "geglu",
    "qgelu": "qgeglu",
    "silu": "swiglu",
    "sigmoid": "glu",
    "relu": "reglu",
    "srelu": "sreglu",
}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LIMITS = "release 2; mixed dtypes only when forced; under 2^31 values in a tensor"


def _extension() -> Any:
    return transformer_engine["pytorch.cpp_extensions"]


def _declines(x: Tensor, *others: Any) -> Iterator[str]:
    yield from unfit_for_cuda_kernel(x, *others)
    if x.dtype not in _DTYPES:
        yield f"Transformer Engine has no {x.dtype}"
    if not transformer_engine[""].__version__.startswith("2."):
        yield "only release 2 of Transformer Engine has these signatures"
    if is_replaced("transformer_engine"):
        yield "its kernels import their package by name, which compat.install() has replaced"


def _gives_way(*args: Any) -> Iterator[str]:
    if any(isinstance(arg, Tensor) and arg.dtype != args[-1] for arg in args):
        yield "with mixed dtypes, float32 copies would cost more than Transformer Engine's kernel"


def _in_one_dtype(dtype: torch.dtype, *tensors: Tensor) -> list[Tensor]:
    common = dtype if all(tensor.dtype == dtype for tensor in tensors) else torch.float32
    return [tensor.to(common).contiguous() for tensor in tensors]


_kernel = partial(
    backend.kernel, needs=transformer_engine, dtypes=_DTYPES, limits=_LIMITS, gives_way=_gives_way
)


@_kernel("rms_norm", declines=_declines)
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    y: Tensor = _Norm.apply(eps, *_in_one_dtype(dtype, x, gamma))  # type: ignore[no-untyped-call]
    return guarded(y).to(dtype)


@_kernel("layer_norm", declines=_declines)
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    tensors = _in_one_dtype(dtype, x, gamma, bias)
    y: Tensor = _Norm.apply(eps, *tensors)  # type: ignore[no-untyped-call]
    return guarded(y).to(dtype)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, eps: float, x: Tensor, gamma: Tensor, *bias: Tensor) -> Any:
        dtype = transformer_engine["pytorch.constants"].TE_DType[x.dtype]
        forward = _extension().layernorm_fwd if bias else _extension().rmsnorm_fwd
        with torch.cuda.device_of(x):
            y, mean, scale = forward(x, gamma, *bias, eps, None, None, dtype, 0, False)
        ctx.centred = bool(bias)
        ctx.save_for_backward(x, *([mean] if bias else []), scale, gamma)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backward = _extension().layernorm_bwd if ctx.centred else _extension().rmsnorm_bwd
        return None, *backward(grad.contiguous(), *ctx.saved_tensors, 0, False)


def _activation_declines(
    x: Tensor, function: str, gated: bool, dtype: torch.dtype
) -> Iterator[str]:
    yield from _declines(x, dtype)
    if not hasattr(_extension(), _GATED[function] if gated else function):
        yield "this Transformer Engine lacks that activation"


@_kernel("activation", declines=_activation_declines)
def activation(x: Tensor, function: str, gated: bool, dtype: torch.dtype) -> Tensor:
    name = _GATED[function] if gated else function
    y: Tensor = _Activation.apply(name, *_in_one_dtype(dtype, x))  # type: ignore[no-untyped-call]
    return guarded(y).to(dtype)


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, x: Tensor) -> Any:
        ctx.name_of_backward = f"d{name}"
        ctx.save_for_backward(x)
        with torch.cuda.device_of(x):
            return getattr(_extension(), name)(x, None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        backward = getattr(_extension(), ctx.name_of_backward)
        return None, backward(grad.contiguous(), *ctx.saved_tensors, None)
