"""Keeps only a formula's inputs for backward, which then runs the formula again.

Autograd would keep most of its intermediate results, each in float32. A fused kernel keeps none.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from compat._base.torch_private import autocast_off_everywhere, is_jit_tracing, is_transformed

_Formula = TypeVar("_Formula", bound=Callable[..., Tensor])


def recomputed(formula: _Formula) -> _Formula:
    """Decorate a formula so that autograd keeps only its inputs, and backward runs it again.

    The formula must take its arguments by position, and draw no random numbers. Its values, and its
    derivatives of any order, stay the same.
    """

    @wraps(formula)
    def run(*args: Any) -> Tensor:
        if not _is_plain_training([arg for arg in args if isinstance(arg, Tensor)]):
            return formula(*args)
        result: Tensor = _Recomputed.apply(formula, *args)  # type: ignore[no-untyped-call]
        return result

    return cast("_Formula", run)


def recomputed_in_16_bits(formula: _Formula) -> _Formula:
    """Decorate a formula as `recomputed` does, for calls whose first argument has 16 bits.

    It suits a formula for which autograd would keep about one float32 copy of that argument.
    """
    lean = recomputed(formula)

    @wraps(formula)
    def run(x: Tensor, *others: Any) -> Tensor:
        return lean(x, *others) if x.dtype.itemsize == 2 else formula(x, *others)

    return cast("_Formula", run)


def _is_plain_training(tensors: list[Tensor]) -> bool:
    """Tell whether autograd is recording, with no compiler, tracer or `torch.func` at work."""
    if torch.compiler.is_compiling() or is_jit_tracing() or not torch.is_grad_enabled():
        return False
    if is_transformed():
        return False
    can_be_saved = not any(tensor.is_inference() for tensor in tensors)
    return can_be_saved and any(tensor.requires_grad for tensor in tensors)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Callable[..., Tensor], *args: Any) -> Tensor:
        ctx.formula = formula
        ctx.settings = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*[arg if isinstance(arg, Tensor) else None for arg in args])
        return formula(*args).detach()  # Autograd would refuse to change a view in place.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        _, *needs = ctx.needs_input_grad  # The first input is the formula.
        args = [
            setting if tensor is None else tensor
            for tensor, setting in zip(ctx.saved_tensors, ctx.settings, strict=True)
        ]
        return None, *formula_gradients(ctx.formula, args, needs, grads)


def formula_gradients(
    formula: Callable[..., Tensor],
    args: Sequence[Any],
    needs: Sequence[bool],
    grads: Sequence[Tensor],
) -> list[Tensor | None]:
    """Run a formula again within a backward pass, and return the gradients that are needed."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad(), autocast_off_everywhere():
        # An alias gives each argument its own share, even if one was computed from another.
        aliases = [arg.view_as(arg) if isinstance(arg, Tensor) else arg for arg in args]
        result = formula(*aliases)
        learnt = [arg for arg, needed in zip(aliases, needs, strict=True) if needed]
        found = iter(torch.autograd.grad(result, learnt, grads, create_graph=higher_order))
    return [next(found) if needed else None for needed in needs]
