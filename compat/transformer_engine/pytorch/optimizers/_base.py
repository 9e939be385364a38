"""What the two optimizers share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class FusedOptimizer(torch.optim.Optimizer):
    """An optimizer whose constructor may say how gradients are cleared."""

    set_grad_none: bool | None = None
    _gradient_name = "grad"

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        """Drop the gradients, or fill them with zeros if `set_to_none` is false."""
        wishes = {set_to_none, self.set_grad_none} - {None}
        if len(wishes) > 1:
            raise ValueError(
                f"set_to_none is {set_to_none}, but the optimizer was made with "
                f"set_grad_none={self.set_grad_none}"
            )
        for group in self.param_groups:
            for parameter, gradient in self._gradients_in(group):
                if False in wishes:
                    gradient.detach().zero_()
                else:
                    setattr(parameter, self._gradient_name, None)

    def __getstate__(self) -> dict[str, Any]:
        """Keep the settings, which torch's optimizers leave out of a copy or a pickle."""
        settings = {name: value for name, value in vars(self).items() if name[0] != "_"}
        settings.pop("step", None)  # A scheduler puts a wrapper there.
        return settings | super().__getstate__()

    def _gradients_in(self, group: dict[str, Any]) -> list[tuple[Tensor, Tensor]]:
        """Return each of a group's parameters that has a gradient, with that gradient."""
        pairs = [(each, getattr(each, self._gradient_name, None)) for each in group["params"]]
        return [(parameter, gradient) for parameter, gradient in pairs if gradient is not None]

    def _check_dense(self, gradient: Tensor) -> None:
        if gradient.is_sparse:
            raise RuntimeError(f"{type(self).__name__} does not take sparse gradients")


def loss_of(closure: Callable[[], Any] | None) -> Any:
    """Return what the closure of a step gives, if there is one."""
    with torch.enable_grad():
        return None if closure is None else closure()
