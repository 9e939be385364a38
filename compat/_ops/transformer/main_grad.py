"""Hands a weight's gradient to the parameters that form its rows, past autograd."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from compat._base.torch_private import foreach_add_, foreach_copy_
from compat._ops.transformer.weight_gradient import add_weight_gradient


@dataclass(frozen=True)
class MainGrad:
    """Sends the weight's gradient to the `main_grad` of the parameters that form its rows."""

    parameters: Sequence[Any]
    overwrite: bool = False

    def add(self, gradient: Tensor) -> None:
        """Add the gradient to each `main_grad`, or overwrite it, in one call for them all."""
        targets = list(self._targets())
        for update, overwrites in ((foreach_copy_, True), (foreach_add_, False)):
            if chosen := [target for target in targets if bool(target[2]) == overwrites]:
                update([total for total, _, _ in chosen], [gradient[rows] for _, rows, _ in chosen])

    def add_product(self, grad: Tensor, x: Tensor) -> None:
        """Do as `add` does with `grad.T @ x`, which is summed straight into `main_grad`."""
        for total, rows, overwrite in self._targets():
            add_weight_gradient(total, grad[:, rows], x, overwrite)

    def autograds_share(self) -> Tensor | None:
        """Mark the gradient as added, and return what autograd is to have in its place.

        That is nothing, or zeros where Megatron's hooks wait for a tensor.
        """
        hooked = [each for each in self.parameters if hasattr(each, "grad_added_to_main_grad")]
        if not hooked:
            return None
        for parameter in hooked:
            if parameter.requires_grad:
                parameter.grad_added_to_main_grad = True
        first, rows = hooked[0], sum(map(len, self.parameters))
        share: Tensor = first.new_zeros(rows, first.shape[1])
        return share

    def _targets(self) -> Iterator[tuple[Tensor, slice, bool]]:
        """Yield each learning parameter's `main_grad`, its rows, and whether to overwrite it."""
        for parameter, rows in _learning_parts(self.parameters):
            if hasattr(parameter, "get_main_grad"):  # Megatron's FSDP allocates it on demand.
                parameter.main_grad = parameter.get_main_grad()
            if getattr(parameter, "main_grad", None) is None:
                raise RuntimeError(
                    "the weight's gradient is to be added to weight.main_grad, which is not set"
                )
            overwrite = self.overwrite or getattr(parameter, "overwrite_main_grad", False)
            yield parameter.main_grad, rows, overwrite


def _learning_parts(parameters: Sequence[Any]) -> Iterator[tuple[Any, slice]]:
    """Yield each parameter that needs a gradient, with its rows in the joined weight."""
    start = 0
    for parameter in parameters:
        if parameter.requires_grad:
            yield parameter, slice(start, start + len(parameter))
        start += len(parameter)


def add_to_grads(parameters: Sequence[Tensor], gradient: Tensor) -> None:
    """Add a joined weight's gradient to the `grad` of the parameters that form its rows."""
    for parameter, rows in _learning_parts(parameters):
        if parameter.grad is None:
            parameter.grad = gradient[rows].to(parameter.dtype)
        else:
            parameter.grad += gradient[rows]
