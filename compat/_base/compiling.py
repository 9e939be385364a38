"""Keeps Python that `torch.compile` cannot or should not trace out of its graphs."""

import operator
from collections.abc import Callable
from functools import cache, partial
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import torch

from compat._base.torch_private import (
    assert_in_a_graph,
    dynamo_traces_scalars,
    is_dynamo_loaded,
    mark_result_as_constant,
    write_count,
)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_DYNAMO_GUARDS_FLOATS = torch.__version__ >= "2.9"
_DYNAMO_COPIES_OBJECTS = torch.__version__ >= "2.13"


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
        # Dynamo passes its symbols off as plain.
        return _guarded(condition) if torch.compiler.is_dynamo_compiling() else condition
    if isinstance(condition, torch.Tensor):  # Under `torch.jit.trace`, any size may change later.
        return False
    # It takes a second to import, unless there are symbols already.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def _guarded(condition: bool) -> bool:
    """Have dynamo guard on a condition, and take it as false if it depends on a tensor's values."""
    from torch.fx.experimental import symbolic_shapes

    if hasattr(symbolic_shapes, "guard_or_false"):
        return symbolic_shapes.guard_or_false(condition)
    return symbolic_shapes.guard_size_oblivious(condition)


def count_of_edits(tensor: torch.Tensor) -> int | None:
    """Return a number that rises with each write in place, or `None` if none can be read."""
    if torch.compiler.is_dynamo_compiling() or tensor.is_inference():
        return None
    return write_count(tensor)


def fixed_numbers(name: str, values: Any) -> Any:
    """Return a model's setting, a sequence of numbers, so that dynamo takes them for constants.

    To dynamo, a NumPy array is data, as a tensor is. Where reading one would not break the graph,
    the program keeps the values that it was traced with, and raises if it meets others.
    """
    if not torch.compiler.is_dynamo_compiling():
        return values
    if isinstance(values, (list, tuple)):
        return tuple(_guarded_number(number) for number in values)
    if not (hasattr(values, "ndim") and _traces_scalars()):
        return values
    given = values if isinstance(values, torch.Tensor) else torch.from_numpy(values)
    numbers = tuple(map(float if given.is_floating_point() else int, _values_of(given).split()))
    message = f"{name} has changed since the program was compiled; give it as a list"
    assert_in_a_graph((given == given.new_tensor(numbers)).all(), message)
    return numbers


def compiles_whole() -> bool:
    """Tell whether dynamo is tracing with the settings of `fullgraph=True`."""
    return torch.compiler.is_dynamo_compiling() and _traces_scalars()


def must_copy_by_name() -> bool:
    """Tell whether dynamo is making a whole graph, and is too old to copy a `__dict__`."""
    return not _DYNAMO_COPIES_OBJECTS and compiles_whole()


@outside_the_graph
def names_in_class(kind: type) -> str:
    """Return `dir(kind)` as words, which dynamo keeps as a constant."""
    return " ".join(dir(kind))


def factories() -> Any:
    """Return where to find `empty` and its kin, which `transfer_to_npu` makes break a graph."""
    return torch.ops.aten if torch.compiler.is_dynamo_compiling() else torch


def _guarded_number(number: Any) -> Any:
    if isinstance(number, int):
        return operator.index(number)
    if isinstance(number, float) and _DYNAMO_GUARDS_FLOATS:
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return guard_scalar(number)
    if isinstance(number, float):
        return next(iter({number: None}))  # An older dynamo guards on the value of a key.
    return number


@outside_the_graph
def _traces_scalars() -> bool:
    return dynamo_traces_scalars()


@outside_the_graph
def _values_of(tensor: torch.Tensor) -> str:
    # Of a tuple that it keeps as a constant, dynamo would not know the items' types.
    return " ".join(map(repr, tensor.tolist()))
