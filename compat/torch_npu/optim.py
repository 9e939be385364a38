"""torch_npu's fused optimizers, which take the same steps as torch's own."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["NpuFusedAdam", "NpuFusedAdamW", "NpuFusedSGD"]


class _Fused(torch.optim.Optimizer):
    """What the vendor's optimizers have beyond torch's."""

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Set the gradients to zero. By default they stay, so unused parameters still decay."""
        super().zero_grad(set_to_none)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        """Scale all the gradients down to a norm of `max_norm`, and return their norm before."""
        parameters = [each for group in self.param_groups for each in group["params"]]
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type)


class NpuFusedAdam(_Fused, torch.optim.Adam):
    """This is `torch.optim.Adam`, with the vendor's `zero_grad` and `clip_grad_norm_fused_`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        torch.optim.Adam.__init__(self, params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedAdamW(_Fused, torch.optim.AdamW):
    """This is `torch.optim.AdamW`, with the vendor's `zero_grad` and `clip_grad_norm_fused_`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        torch.optim.AdamW.__init__(self, params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedSGD(_Fused, torch.optim.SGD):
    """This is `torch.optim.SGD`, with the vendor's `zero_grad` and `clip_grad_norm_fused_`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        torch.optim.SGD.__init__(self, params, lr, momentum, dampening, weight_decay, nesterov)
