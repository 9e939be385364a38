"""A norm of the sum of a residual stream and branches with dropout."""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat._ops._checks.tensors import check_floating, check_floats
from compat._ops.transformer.norm import layer_norm, rms_norm


def dropped(
    x: Tensor, dropout: float, rowscale: Tensor | None = None, colscale: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Return a branch after its scales and its dropout, and the flags of what was kept, if any.

    `rowscale` has one factor for each row of `x[..., channels]`, and `colscale` for each channel.
    """
    check_floating("x", x)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout_p must be at least 0 and under 1, not {dropout}")
    if rowscale is not None:
        check_floats("rowscale", rowscale.flatten(), x.shape[:-1].numel())
        x = widen(x) * rowscale.reshape(*x.shape[:-1], 1)
    if colscale is not None:
        check_floats("layerscale", colscale, x.shape[-1])
        x = widen(x) * colscale
    if not dropout:
        return x, None
    kept = torch.rand(x.shape, dtype=torch.float32, device=x.device) >= dropout
    return widen(x) * kept / (1 - dropout), kept


def summed(x: Tensor, **others: Tensor | None) -> Tensor:
    """Return `x` plus each of the others that is given, added in at least float32."""
    for name, other in others.items():
        if other is not None:
            check_floats(name, other, *x.shape)
            x = widen(x) + other
    return x


def stream_dtype(x: Tensor, residual: Tensor | None, in_float32: bool) -> torch.dtype:
    """Return the dtype in which a layer passes the residual stream on."""
    if residual is not None:
        return residual.dtype
    return torch.float32 if in_float32 else x.dtype


def normed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    is_rms: bool,
    dtype: torch.dtype,
    zero_centred: bool = False,
) -> Tensor:
    """Return RMSNorm or LayerNorm of the last axis in `dtype`, whatever autocast's dtype is."""
    check_floating("weight", weight)
    weight = weight.to(torch.promote_types(weight.dtype, dtype))
    with torch.autocast(x.device.type, enabled=False):
        if not is_rms:
            bias = torch.zeros_like(weight) if bias is None else bias
            return layer_norm(x, weight, bias, eps, zero_centred).to(dtype)
        if bias is None:
            return rms_norm(x, weight, eps, zero_centred).to(dtype)
        check_floats("bias", bias, *weight.shape)
        return (rms_norm(x, widen(weight), eps, zero_centred) + bias).to(dtype)
