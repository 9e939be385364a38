"""A linear layer and an MLP, which run on torch's own matrix products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, relu

from compat._ops._checks.settings import check_choice
from compat.flash_attn._calls import refuse_group

__all__ = ["FusedDense", "FusedMLP", "fused_dense_func", "fused_mlp_func"]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_approx": partial(gelu, approximate="tanh"),
    "relu": relu,
    "sqrelu": lambda x: relu(x).square(),
}


def fused_dense_func(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    return_residual: bool = False,
    process_group: object = None,
    sequence_parallel: bool = True,
) -> Any:
    """Return `x @ weight.T + bias`, and with `return_residual` `x` too. It takes no group."""
    refuse_group(process_group)
    y = linear(x, weight, bias)
    return (y, x) if return_residual else y


def fused_mlp_func(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
    activation: str = "gelu_approx",
    save_pre_act: bool = True,
    return_residual: bool = False,
    checkpoint_lvl: int = 0,
    heuristic: int = 0,
    process_group: object = None,
    sequence_parallel: bool = True,
) -> Any:
    """Return two linear layers of `x` with an activation between, and if asked `x` too.

    The activation is "gelu_approx", "relu" or "sqrelu". `process_group` must be `None`. The options
    that tune the original's speed and memory have no effect.
    """
    refuse_group(process_group)
    check_choice("activation", activation, _ACTIVATIONS)
    y = linear(_ACTIVATIONS[activation](linear(x, weight1, bias1)), weight2, bias2)
    return (y, x) if return_residual else y


class FusedDense(nn.Linear):
    """A linear layer that with `return_residual` returns its input too."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        return_residual: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.return_residual = return_residual

    def forward(self, x: Tensor, process_group: object = None) -> Any:
        """Run `fused_dense_func` on `x[..., in_features]`."""
        return fused_dense_func(x, self.weight, self.bias, self.return_residual, process_group)


class FusedMLP(nn.Module):
    """Runs `fused_mlp_func` with the layers `fc1` and `fc2`, by default 4 times as wide inside."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        bias1: bool = True,
        bias2: bool = True,
        activation: str = "gelu_approx",
        return_residual: bool = False,
        checkpoint_lvl: int = 0,
        heuristic: int | str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("activation", activation, _ACTIVATIONS)
        self.activation, self.return_residual = activation, return_residual
        self.checkpoint_lvl, self.heuristic = checkpoint_lvl, heuristic
        hidden = hidden_features or 4 * in_features
        self.fc1 = nn.Linear(in_features, hidden, bias1, device, dtype)
        self.fc2 = nn.Linear(hidden, out_features or in_features, bias2, device, dtype)

    def forward(self, x: Tensor, process_group: object = None) -> Any:
        """Return the MLP of `x[..., in_features]`."""
        return fused_mlp_func(
            *(x, self.fc1.weight, self.fc2.weight, self.fc1.bias, self.fc2.bias, self.activation),
            return_residual=self.return_residual,
            process_group=process_group,
        )
