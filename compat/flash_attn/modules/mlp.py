"""MLPs of two linear layers, `fc1` and `fc2`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compat.flash_attn.ops.fused_dense import FusedMLP

__all__ = ["FusedMLP", "GatedMlp", "Mlp"]


class Mlp(nn.Module):
    """Two linear layers with an activation between, by default 4 times as wide inside."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Callable[[Tensor], Tensor] = F.gelu,
        bias1: bool = True,
        bias2: bool = True,
        return_residual: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 4 * in_features
        self.fc1 = nn.Linear(in_features, hidden, bias1, device, dtype)
        self.activation, self.return_residual = activation, return_residual
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor) -> Any:
        """Return the MLP of `x[..., in_features]`, and with `return_residual` `x` too."""
        y = self.fc2(self.activation(self.fc1(x)))
        return (y, x) if self.return_residual else y


class GatedMlp(nn.Module):
    """An MLP in which the activation of the second half of `fc1`'s result multiplies the first.

    A half has `hidden_features`, or 8/3 of `in_features`, rounded up by `multiple_of`.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        activation: Callable[[Tensor], Tensor] = F.sigmoid,
        bias1: bool = True,
        bias2: bool = True,
        multiple_of: int = 128,
        return_residual: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        hidden = hidden_features or 8 * in_features // 3
        hidden += -hidden % multiple_of
        self.fc1 = nn.Linear(in_features, 2 * hidden, bias1, device, dtype)
        self.activation, self.return_residual = activation, return_residual
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor) -> Any:
        """Return the MLP of `x[..., in_features]`, and with `return_residual` `x` too."""
        value, gate = self.fc1(x).chunk(2, -1)
        y = self.fc2(value * self.activation(gate))
        return (y, x) if self.return_residual else y
