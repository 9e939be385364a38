"""Activations, plain and gated."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from compat._ops._checks.tensors import check_floating
from compat._ops.fp8 import CurrentScaling, Quantized, dequantize
from compat.backends._shared.transformer.activation import ACTIVATIONS
from compat.dispatch import Draw, Form, Op, autocast_dtype


def _sample(
    function: str, gated: bool, rows: int = 3, size: int = 70, spread: float = 3
) -> Callable[[Draw], tuple[Any, ...]]:
    return lambda draw: (draw.floats(spread * draw.raw_normal(rows, size)), function, gated)


_SAMPLES = {
    **{function: _sample(function, False) for function in ACTIVATIONS},
    **{f"gated_{function}": _sample(function, True) for function in ACTIVATIONS},
    "large": _sample("gelu", False, spread=300),
    "many_rows": _sample("silu", True, 67, 1002),
    "empty": _sample("silu", True, 0),
    "strided": lambda draw: (draw.normal(6, 5).T, "silu", True),
}
_activation = Op[Tensor]("activation", Form("x[rows In] -> [rows Out]", cut="rows"))


@_activation.define(
    _SAMPLES, variant=lambda function, gated: f"gated {function}" if gated else function
)
def activation(x: Tensor, function: str, gated: bool, interleave: int | None = None) -> Tensor:
    """Return `function(x)`, or if `gated` `function(a) * b` for the halves of the last axis.

    `function` is one of `ACTIVATIONS`. With `interleave`, that axis alternates so many channels of
    each half. The result has `x`'s dtype, or autocast's.
    """
    check_floating("input", x)
    dtype = autocast_dtype(x.device.type, x.dtype)
    size = x.shape[-1] if x.dim() else 1
    if not gated:
        rows = x.reshape(math.prod(x.shape[:-1]), size)
        return _activation.dispatch(rows, function, False, dtype).reshape(x.shape)
    if size % (2 * (interleave or 1)):
        multiple = (
            f"a multiple of twice glu_interleave_size, {interleave}" if interleave else "even"
        )
        raise ValueError(f"a gated activation's last axis must be {multiple}, not {size}")
    if interleave:
        rows = x.reshape(x.numel() // (2 * interleave), 2 * interleave)
    else:
        rows = x.reshape(math.prod(x.shape[:-1]), size)
    return _activation.dispatch(rows, function, True, dtype).reshape(*x.shape[:-1], size // 2)


def with_quantized_input(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)`, and keep `x` for backward only in E4M3."""
    check_floating("input", x)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return function(x)
    y: Tensor = _QuantizedInput.apply(function, x)  # type: ignore[no-untyped-call]
    return y


class _QuantizedInput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        kept = CurrentScaling(torch.float8_e4m3fn).quantize(x.reshape(1, x.numel()))
        ctx.save_for_backward(kept.data, kept.scale)
        ctx.function, ctx.shape, ctx.dtype = function, x.shape, x.dtype
        return function(x).detach()  # Autograd would refuse to change a view in place.

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        data, scale = ctx.saved_tensors
        x = dequantize(Quantized(data, scale, torch.float8_e4m3fn))
        x = x.to(ctx.dtype).reshape(ctx.shape).requires_grad_()
        with torch.enable_grad():
            y = ctx.function(x)
        return None, torch.autograd.grad(y, x, grad.to(y.dtype))[0]
