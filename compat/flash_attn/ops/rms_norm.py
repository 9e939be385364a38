"""RMSNorm, alone or after dropout and a residual sum."""

from typing import Any

import torch
from torch import Tensor, nn

from compat.flash_attn._norms import DropoutAddNorm, dropout_add_norm

__all__ = ["DropoutAddRMSNorm", "RMSNorm", "dropout_add_rms_norm", "rms_norm"]


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Any:
    """Return the RMSNorm of the last axis of `x`, in its dtype."""
    return dropout_add_norm(True, x, None, weight, None, 0.0, epsilon)


def dropout_add_rms_norm(
    x0: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dropout_p: float,
    epsilon: float,
    rowscale: Tensor | None = None,
    layerscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """Do what `ops.layer_norm.dropout_add_layer_norm` does, with RMSNorm."""
    options = rowscale, layerscale, prenorm, residual_in_fp32, return_dropout_mask
    return dropout_add_norm(True, x0, residual, weight, bias, dropout_p, epsilon, *options)


class RMSNorm(nn.Module):
    """Divides the last axis, of `hidden_size` channels, by its root mean square, and scales it."""

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        """Set the weight to ones."""
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor) -> Any:
        """Return the norm of `x[..., hidden_size]`, in its dtype."""
        return rms_norm(x, self.weight, self.eps)


class DropoutAddRMSNorm(DropoutAddNorm):
    """Runs `dropout_add_rms_norm` with its own weight, and in training dropout `p`."""

    _is_rms = True
