"""Stochastic gradient descent with momentum."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import required

from compat._ops.transformer.optimizer_steps import SgdRule, sgd_step
from compat._ops.transformer.tensor_lists import local_part
from compat.transformer_engine.pytorch.optimizers._base import FusedOptimizer, loss_of

__all__ = ["FusedSGD"]


class FusedSGD(FusedOptimizer):
    """An optimizer that follows `torch.optim.SGD`, and works out each step in float32.

    Args:
        params: The parameters, or dicts that describe groups of them.
        lr: The learning rate, unless each group has its own.
        momentum: The share of the last step's velocity that is kept.
        dampening: The share of a gradient that is left out of the velocity, after the first.
        weight_decay: The multiple of a weight that is added to its gradient.
        nesterov: Whether to use Nesterov's momentum.
        wd_after_momentum: Whether the decay is added after the momentum, and so stays out of it.
        materialize_master_grads: Accepted and ignored, since only apex's AMP reads it.
        set_grad_none: What `zero_grad` takes for its `set_to_none`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Any = required,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        for name, value in settings.items():
            if value is not required and value < 0:
                raise ValueError(f"{name} must not be negative, but is {value}")
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("nesterov needs a momentum, and no dampening")
        super().__init__(params, settings | {"dampening": dampening, "nesterov": nesterov})
        self.wd_after_momentum, self.set_grad_none = wd_after_momentum, set_grad_none
        self.materialize_master_grads = materialize_master_grads

    def get_momentums(self, params: Iterable[Tensor]) -> tuple[list[Tensor], bool]:
        """Return these parameters' velocities, and whether the last one has just been made."""
        velocities, is_new = [], True
        for parameter in params:
            state = self.state[parameter]
            if is_new := "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
            velocities.append(state["momentum_buffer"])
        return velocities, is_new

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, and return the loss that `closure` gives."""
        loss = loss_of(closure)
        for group in self.param_groups:
            names = "lr", "momentum", "dampening", "weight_decay", "nesterov"
            settings = {name: group[name] for name in names}
            rule = SgdRule(**settings, decays_after_momentum=self.wd_after_momentum)
            for parameter, gradient in self._gradients_in(group):
                self._check_dense(gradient)
                (velocity,), is_first = self.get_momentums([parameter])
                weight, gradient, velocity = map(local_part, (parameter, gradient, velocity))
                sgd_step(rule, weight, gradient, velocity, is_first)
        return loss
