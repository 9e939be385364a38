"""Gradients for a `torch.library` op whose kernel is whichever one dispatch chooses as it runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compat._base.custom_ops import fresh
from compat._base.tickets import is_same_memory
from compat._base.torch_private import autograd_inside_an_op


class Tape(NamedTuple):
    """A call that autograd recorded inside an op, apart from the program's own graph."""

    inputs: list[Tensor | None]
    output: Tensor

    def fits(self, inputs: Sequence[Tensor | None], needs: Sequence[bool]) -> bool:
        """Tell whether it can give these gradients, from inputs that still hold their values.

        A compiler writes over an input that it does not keep, and hands backward another tensor.
        """
        return all(
            is_same_memory(own, given) and (own.requires_grad or not needed)
            for own, given, needed in zip(self.inputs, inputs, needs, strict=True)
            if own is not None and given is not None
        )

    def gradients(self, grad: Tensor, needs: Sequence[bool]) -> list[Tensor]:
        """Return the contiguous gradient of each input that `needs` one."""
        wanted = [
            x for x, needed in zip(self.inputs, needs, strict=True) if needed and x is not None
        ]
        if not self.output.requires_grad:
            return [x.new_zeros(x.shape) for x in wanted]
        with autograd_inside_an_op():
            # The program's own backward may run twice.
            grads = torch.autograd.grad(
                self.output, wanted, grad, retain_graph=True, materialize_grads=True
            )
        return [fresh(each.detach()) for each in grads]


def taped(
    run: Callable[..., Tensor], inputs: Sequence[Tensor | None], needs: Sequence[bool]
) -> Tape:
    """Call `run(*inputs)` inside an op's kernel, recording it for each input that `needs` it."""
    # The program's own hooks, such as a checkpoint's, are not to see what this saves.
    unhooked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with autograd_inside_an_op(), unhooked:
        leaves = [
            None if x is None else x.detach().requires_grad_(needed)
            for x, needed in zip(inputs, needs, strict=True)
        ]
        return Tape(leaves, run(*leaves))
