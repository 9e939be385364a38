"""What the norms in `ops.layer_norm` and `ops.rms_norm` share."""

from typing import Any

import torch
from torch import Tensor, nn

from compat._ops.transformer.residual_norm import dropped, normed, stream_dtype, summed


def dropout_add_norm(
    is_rms: bool,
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
    """Run `dropout_add_rms_norm` if `is_rms`, or else `dropout_add_layer_norm`."""
    branch, kept = dropped(x0, dropout_p, rowscale, layerscale)
    total = summed(branch, residual=residual)
    results = [normed(total, weight, bias, epsilon, is_rms, x0.dtype)]
    if prenorm:
        results.append(total.to(stream_dtype(x0, residual, residual_in_fp32)))
    if return_dropout_mask:
        results.append((torch.ones_like(x0) if kept is None else kept).to(torch.uint8))
    return tuple(results) if len(results) > 1 else results[0]


class DropoutAddNorm(nn.Module):
    """The base of `DropoutAddLayerNorm` and `DropoutAddRMSNorm`."""

    _is_rms: bool
    bias: Tensor | None

    def __init__(
        self,
        hidden_size: int,
        prenorm: bool = False,
        p: float = 0.0,
        eps: float = 1e-5,
        residual_in_fp32: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.prenorm, self.p, self.eps, self.residual_in_fp32 = prenorm, p, eps, residual_in_fp32
        self.weight = nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        bias = None if self._is_rms else nn.Parameter(torch.empty_like(self.weight))
        self.register_parameter("bias", bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to ones, and any bias to zeros."""
        nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x0: Tensor, residual: Tensor | None = None) -> Any:
        """Return the norm of `dropout(x0) + residual`, and with `prenorm` that sum too."""
        dropout = self.p if self.training else 0.0
        return dropout_add_norm(
            *(self._is_rms, x0, residual, self.weight, self.bias, dropout, self.eps),
            prenorm=self.prenorm,
            residual_in_fp32=self.residual_in_fp32,
        )
