"""LayerNorm and RMSNorm after dropout and a residual sum, with up to two branches and two norms."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._ops._checks.tensors import check_floats
from compat._ops.transformer.residual_norm import dropped, normed, stream_dtype, summed

__all__ = ["RMSNorm", "layer_norm_fn", "rms_norm_fn"]


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    """Return the norm of `dropout(x * rowscale) + dropout(x1) + residual`.

    Args:
        x: `[..., channels]`, which is also the shape of `x1` and `residual`.
        weight: `[channels]`, as are the other weight and the biases.
        weight1: The weight of a second norm of the same sum, whose result comes second.
        rowscale: One factor for each row of `x`.
        prenorm: Whether to return the sum too, in the dtype of `residual`.
        residual_in_fp32: Whether that sum is in float32 where there is no `residual`.
        zero_centered_weight: Whether the scale is `1 + weight`.
        is_rms_norm: Whether the norm is RMSNorm, and not LayerNorm.
        return_dropout_mask: Whether to return, last, the flags of what `x` and `x1` kept. Each is
            `None` without dropout.
        out_dtype: The dtype of the norms, which is `x`'s by default.
        out: A tensor to write the first norm into.
        residual_out: A tensor to write the sum into.
    """
    branch, kept = dropped(x, dropout_p, rowscale)
    branch1, kept1 = (None, None) if x1 is None else dropped(x1, dropout_p)
    total = summed(branch, x1=branch1, residual=residual)
    dtype = (out_dtype or x.dtype) if out is None else out.dtype
    options = eps, is_rms_norm, dtype, zero_centered_weight
    results: list[Tensor | None] = [_also_in("out", out, normed(total, weight, bias, *options))]
    if weight1 is not None:
        results.append(normed(total, weight1, bias1, *options))
    if prenorm or residual_out is not None:
        like = residual if residual_out is None else residual_out
        stream = total.to(stream_dtype(x, like, residual_in_fp32))
        stream = _also_in("residual_out", residual_out, stream)
        results += [stream] if prenorm else []
    if return_dropout_mask:
        results += [kept, kept1]
    return tuple(results) if len(results) > 1 else results[0]


def _also_in(name: str, buffer: Tensor | None, value: Tensor) -> Tensor:
    if buffer is None:
        return value
    check_floats(name, buffer, *value.shape)
    return buffer.copy_(value)


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    """Run `layer_norm_fn` with `is_rms_norm=True`."""
    inputs = x, weight, bias, residual, x1, weight1, bias1
    options = eps, dropout_p, rowscale, prenorm, residual_in_fp32, zero_centered_weight
    return layer_norm_fn(*inputs, *options, True, return_dropout_mask, out_dtype, out, residual_out)


class RMSNorm(nn.Module):
    """Runs `rms_norm_fn` with its own weight, and in training dropout `dropout_p`."""

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_weight = eps, zero_centered_weight
        self.drop = nn.Dropout(dropout_p) if dropout_p else None
        self.weight = nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the scale to ones."""
        nn.init.constant_(self.weight, 0 if self.zero_centered_weight else 1)

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        """Return the norm of `dropout(x) + residual`, and with `prenorm` that sum too."""
        return rms_norm_fn(
            *(x, self.weight, None, residual),
            eps=self.eps,
            dropout_p=self.drop.p if self.drop is not None and self.training else 0.0,
            prenorm=prenorm,
            residual_in_fp32=residual_in_fp32,
            zero_centered_weight=self.zero_centered_weight,
        )
