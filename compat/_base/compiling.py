"""Keeps Python that `torch.compile` cannot or should not trace out of its graphs."""

from collections.abc import Callable
from functools import cache, partial
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import torch

from compat._base.torch_private import is_dynamo_loaded, mark_result_as_constant

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def outside_the_graph(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Have dynamo call `function` once, as it traces, and keep the result as a constant."""
    mark_result_as_constant(function)
    return function


def hidden_from_dynamo(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Wrap `function` so that dynamo does not trace it, as it would after a graph break."""
    hidden = cache(partial(torch.compiler.disable, function))

    def run(*args: Any) -> Any:
        return (hidden() if is_dynamo_loaded() else function)(*args)

    vars(run)["__signature__"] = signature(function)  # Dispatch reads a kernel's options there.
    return run


def is_known(condition: bool | torch.SymBool | torch.Tensor) -> bool:
    """Tell whether a condition on sizes holds, without tying an exported program to the answer."""
    if isinstance(condition, bool):
        # Dynamo passes its symbols off as plain. It guards on a branch, but torch 2.6 lacks `bool`.
        return True if condition else False  # noqa: SIM210
    if isinstance(condition, torch.Tensor):  # Under `torch.jit.trace`, any size may change later.
        return False
    # It takes a second to import, unless there are symbols already.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)
