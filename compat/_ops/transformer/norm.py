"""RMSNorm and LayerNorm over the trailing axes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compat._base.precision import at_precision_of, widen, working_dtype
from compat._ops._checks.tensors import check_floating, check_floats, check_same_device
from compat.dispatch import Draw, Form, Op, Samples, autocast_dtype


def _samples(biased: bool) -> Samples:
    def sample(rows: int, *shape: int, unusual: bool = False) -> Callable[[Draw], tuple[Any, ...]]:
        def make(draw: Draw) -> tuple[Any, ...]:
            x = draw.normal(rows, *shape)
            if unusual:  # Strided values whose squares leave float16.
                x = draw.floats(300 * draw.raw_normal(*shape, rows) + 100).T
            # As under autocast, weights may be float32.
            dtype = working_dtype(draw.dtype) if unusual or rows > 100 else draw.dtype
            count = 2 if biased else 1
            weights = [draw.floats(draw.raw_normal(*shape), dtype) for _ in range(count)]
            return x, *weights, 0.01, unusual

        return make

    return {
        "plain": sample(5, 64),
        "two_axes": sample(3, 5, 7),
        "many_rows": sample(131, 529),
        "empty": sample(0, 8),
        "unusual": sample(4, 37, unusual=True),
    }


_rms_norm = Op[Tensor]("rms_norm", Form("x[rows Channels] -> [rows Channels]", cut="rows"))
_layer_norm = Op[Tensor]("layer_norm", Form("x[rows Channels] -> [rows Channels]", cut="rows"))


@_rms_norm.define(_samples(biased=False))
def rms_norm(x: Tensor, weight: Tensor, eps: float, zero_centred: bool) -> Tensor:
    """Divide `x` by its root mean square over the trailing axes of `weight`, and scale it.

    The scale is `weight`, or `1 + weight` if `zero_centred`. The result has `x`'s shape, and the
    weight's dtype or autocast's.
    """
    rows, gamma, dtype = _prepare(x, weight, eps, zero_centred)
    return _rms_norm.dispatch(rows, gamma, float(eps), dtype).reshape(x.shape)


@_layer_norm.define(_samples(biased=True))
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, zero_centred: bool) -> Tensor:
    """Standardise `x` over the trailing axes of `weight`, scale it, and add `bias`.

    The scale and the result's dtype are as in `rms_norm`.
    """
    rows, gamma, dtype = _prepare(x, weight, eps, zero_centred)
    check_floats("bias", bias, *weight.shape)
    check_same_device(input=x, bias=bias)
    return _layer_norm.dispatch(rows, gamma, bias.flatten(), float(eps), dtype).reshape(x.shape)


def l2_norm(x: Tensor, eps: float) -> Tensor:
    """Return `x / sqrt(sum(x**2) + eps)` over the last axis, in `x`'s dtype or autocast's."""
    check_floating("input", x)
    if x.dim() == 0:
        raise ValueError("input must have at least one axis")
    # It is an RMSNorm whose scale, which 16 bits would round, turns the mean into a sum.
    width = max(x.shape[-1], 1)
    scale = x.new_full(x.shape[-1:], width**-0.5, dtype=working_dtype(x.dtype))
    rows, gamma, _ = _prepare(x, scale, eps, zero_centred=False)
    dtype = autocast_dtype(x.device.type, x.dtype)
    return _rms_norm.dispatch(rows, gamma, eps / width, dtype).reshape(x.shape)


def _prepare(
    x: Tensor, weight: Tensor, eps: float, zero_centred: bool
) -> tuple[Tensor, Tensor, torch.dtype]:
    check_floating("input", x)
    check_floating("weight", weight)
    leading = x.dim() - weight.dim()
    if leading < 0 or x.shape[leading:] != weight.shape:
        raise ValueError(
            f"input must end in normalized_shape {list(weight.shape)}, but is {list(x.shape)}"
        )
    if not eps >= 0:
        raise ValueError(f"eps must be 0 or more, not {eps}")
    check_same_device(input=x, weight=weight)
    dtype = autocast_dtype(x.device.type, weight.dtype)
    rows = at_precision_of(x, dtype).reshape(math.prod(x.shape[:leading]), weight.numel())
    return rows, (1 + widen(weight) if zero_centred else weight).flatten(), dtype
