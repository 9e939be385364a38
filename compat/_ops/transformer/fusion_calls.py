"""Norms and activations as torch_npu states them: in the input's dtype, with their by-products."""

import torch
from torch import Tensor

from compat._base.exporting import moved_axis
from compat._base.precision import widen, working_dtype
from compat._ops._checks.tensors import (
    check_broadcasts,
    check_floating,
    check_floats,
    check_same_device,
)
from compat._ops.transformer.activation import activation
from compat._ops.transformer.residual_norm import normed

_HIDDEN_SCORE = -10_000


def added(x1: Tensor, x2: Tensor) -> Tensor:
    """Return the sum of two tensors of one shape, in the dtype of the first."""
    check_floating("x1", x1)
    check_floats("x2", x2, *x1.shape)
    check_same_device(x1=x1, x2=x2)
    return (x1 + x2).to(x1.dtype)


def rms_norm_and_factor(
    x: Tensor, gamma: Tensor, epsilon: float, zero_centred: bool = False
) -> tuple[Tensor, Tensor]:
    """Return RMSNorm over the axes of `gamma`, and the reciprocal of each root mean square."""
    check_floating("input", x)
    y = normed(x, gamma, None, epsilon, True, x.dtype, zero_centred)
    lengths = torch.linalg.vector_norm(
        x.detach(), dim=_axes_of(gamma), keepdim=True, dtype=working_dtype(x.dtype)
    )
    return y, (lengths.square() / gamma.numel() + epsilon).rsqrt()


def layer_norm_and_statistics(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return LayerNorm over the axes of `gamma`, the means, and the deviations' reciprocals."""
    y = normed(x, gamma, beta, epsilon, False, x.dtype)
    variance, mean = torch.var_mean(widen(x.detach()), _axes_of(gamma), correction=0, keepdim=True)
    return y, mean, (variance + epsilon).rsqrt()


def _axes_of(gamma: Tensor) -> list[int]:
    if gamma.dim() == 0:
        raise ValueError("gamma must have at least one axis")
    return list(range(-gamma.dim(), 0))


def activated(x: Tensor, function: str) -> Tensor:
    """Return one of `activation`'s functions, or "erf_gelu", whatever autocast's dtype is."""
    check_floating("input", x)
    with torch.autocast(x.device.type, enabled=False):
        if function == "erf_gelu":
            return torch.nn.functional.gelu(x)
        return activation(x, function, False)


def swiglu(x: Tensor, dim: int) -> Tensor:
    """Return `silu(a) * b`, for the halves (a, b) of an axis."""
    check_floating("input", x)
    with torch.autocast(x.device.type, enabled=False):
        gated = activation(moved_axis(x, dim, -1), "silu", True)
        return moved_axis(gated, -1, dim).contiguous()


def gated_and_gate(
    x: Tensor, dim: int, function: str, gate_is_first: bool
) -> tuple[Tensor, Tensor]:
    """Return one half of an axis times `activated` of the other, and that factor, detached."""
    check_floating("input", x)
    if x.size(dim) % 2:
        raise ValueError(f"a gated activation's axis must be even, not {x.size(dim)}")
    first, second = x.tensor_split(2, dim)
    gate = activated(first if gate_is_first else second, function)
    return gate * (second if gate_is_first else first), gate.detach()


def scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Return the softmax of `x * scale` along the last axis, with -10,000 where `mask` is true."""
    check_floating("x", x)
    check_broadcasts("mask", mask, x.shape)
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must have dtype bool, not {mask.dtype}")
    return (widen(x) * scale).masked_fill(mask, _HIDDEN_SCORE).softmax(-1).to(x.dtype)


def rotated_by_a_matrix(x: Tensor, cos: Tensor, sin: Tensor, rotate: Tensor) -> Tensor:
    """Return `x * cos + (x @ rotate) * sin`, rounded once."""
    check_floating("input", x)
    check_floats("rotate", rotate, *x.shape[-1:], *x.shape[-1:])
    check_broadcasts("r1", cos, x.shape)
    check_broadcasts("r2", sin, x.shape)
    wide = widen(x)
    with torch.autocast(x.device.type, enabled=False):
        return (wide * cos + (wide @ rotate.to(wide.dtype)) * sin).to(x.dtype)
