"""RMSNorm and LayerNorm of the rows of a matrix.

`x` is `[rows, size]`, and `gamma` and `bias` are `[size]`. Their dtypes may differ. The result is
`[rows, size]` in `dtype`.
"""

import torch
from torch import Tensor

from compat._base.precision import widen
from compat.backends._shared.recompute import recomputed_in_16_bits
from compat.backends.reference import backend


@backend.kernel("rms_norm")
@recomputed_in_16_bits
def rms_norm(x: Tensor, gamma: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Return `x / sqrt(mean(x**2) + eps) * gamma`, row by row."""
    wide = widen(x)
    unit = wide * torch.rsqrt(wide.square().mean(1, keepdim=True) + eps)
    return (unit * gamma.to(wide.dtype)).to(dtype)


@backend.kernel("layer_norm")
@recomputed_in_16_bits
def layer_norm(x: Tensor, gamma: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Return `(x - mean) / sqrt(variance + eps) * gamma + bias`, with the biased variance."""
    wide = widen(x)
    parameters = gamma.to(wide.dtype), bias.to(wide.dtype)
    return torch.nn.functional.layer_norm(wide, gamma.shape, *parameters, eps).to(dtype)
