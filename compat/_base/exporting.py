"""Tells whether a model is being exported to ONNX, and keeps checks out of its graph."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, SupportsInt

import torch

from compat._base.compiling import is_known, outside_the_graph
from compat._base.torch_private import (
    check_as_it_runs,
    comes_from_traced_values,
    constant_behind,
    dynamo_onnx_registry,
    is_jit_tracing,
    is_under_a_symbolic,
    jit_tracing_paused,
    trace_as,
)

# The op whose kernel is being exported, for the errors that the exporter raises later.
exported_op = ContextVar("exported_op", default="op")
# In torch 2.6 it fails at a slice of rows that the data counts. It is torch's default from 2.9.
_DYNAMO_IS_TOO_OLD = torch.__version__ < "2.9"
_USE_THE_OTHER = "with dynamo=True, compat's ops need torch 2.9 or later; export with dynamo=False"
_OTHER_WAYS = (
    "with dynamo=True, compat's ops can be exported only by non-strict torch.export, and not from "
    "inside torch.cond or torch.while_loop; try dynamo=False"
)


def is_exporting_to_onnx() -> bool:
    """Tell whether either exporter of `torch.onnx.export` is tracing this thread's calls.

    What runs inside an autograd function that has a `symbolic` is not exported, and does not count.

    Raises:
        NotImplementedError: If `dynamo=True` is tracing in a way that cannot hold our graphs. It
            turns to those when its first way has failed, and then reports the first failure.
            Also if torch is too old for `dynamo=True`.
    """
    if torch.compiler.is_compiling():
        if not _is_under_the_dynamo_exporter():
            return False
        if _DYNAMO_IS_TOO_OLD:
            raise NotImplementedError(_USE_THE_OTHER)
        if torch.compiler.is_dynamo_compiling():
            raise NotImplementedError(_OTHER_WAYS)
        return True
    if not is_jit_tracing():
        return False
    if _is_under_the_dynamo_exporter():
        raise NotImplementedError(_USE_THE_OTHER if _DYNAMO_IS_TOO_OLD else _OTHER_WAYS)
    return torch.onnx.is_in_onnx_export() and not is_under_a_symbolic()


def is_tracing_for_onnx() -> bool:
    """Tell whether the exporter at work is that of `dynamo=False`."""
    return not torch.compiler.is_compiling() and is_exporting_to_onnx()


def is_surely_zero(size: int) -> bool:
    """Tell whether a size is 0, which under `dynamo=False` may hold for the sample alone."""
    return not is_tracing_for_onnx() and size == 0


def builds_a_graph() -> bool:
    """Tell whether `torch.compile` or `torch.export` is tracing, for a program that calls us."""
    return torch.compiler.is_compiling() and not is_exporting_to_onnx()


def is_traced_in_vain() -> bool:
    """Tell whether `dynamo=False` will write a `symbolic` in place of what it is tracing now."""
    if torch.compiler.is_compiling() or not is_jit_tracing():
        return False
    return torch.onnx.is_in_onnx_export() and is_under_a_symbolic()


@outside_the_graph
def _is_under_the_dynamo_exporter() -> bool:
    return dynamo_onnx_registry() is not None


def refuse_onnx(what: str) -> None:
    """Raise during an export, from code that reads values, which would become constants."""
    if is_exporting_to_onnx():
        raise NotImplementedError(f"compat's {what} cannot be exported to ONNX")


def may_be_ignored(fault: torch.SymBool) -> bool:
    """Tell whether an ONNX export assumes that a fault in sizes is absent, for want of proof."""
    if not is_exporting_to_onnx() or is_known(fault):
        return False
    check_as_it_runs(torch.sym_not(fault))
    return True


def untraced() -> AbstractContextManager[object]:
    """Return a context in which `torch.jit.trace` sees nothing, and so warns of nothing.

    It is for checks. A tensor or a size that leaves it would be a constant of the graph.
    """
    return jit_tracing_paused() if is_jit_tracing() else nullcontext()


def is_followed(number: object) -> bool:
    """Tell whether an ONNX export keeps this number dynamic, so that it must not become an int."""
    return isinstance(number, (torch.Tensor, torch.SymInt)) and is_exporting_to_onnx()


def size_in_a_graph(size: Any) -> Any:
    """Return a size, which may be a tensor of one value, without fixing it in the program."""
    return size.item() if isinstance(size, torch.Tensor) else size


def setting_of(name: str, number: SupportsInt) -> int:
    """Return as an int a number that an exported graph must hold as a constant.

    Raises:
        ValueError: If `dynamo=False` would take it from the values of the sample.
    """
    if type(number) is int:
        return number
    is_traced = isinstance(number, torch.Tensor) and is_jit_tracing() and is_exporting_to_onnx()
    if is_traced and comes_from_traced_values(number):
        raise ValueError(f"{name} comes from a tensor's values; to export to ONNX, give it as ints")
    return int(number)


def settings_of(name: str, numbers: torch.Tensor) -> list[float]:
    """Return as a list a vector that an exported graph must hold as a constant.

    Raises:
        ValueError: If an export to ONNX would take it from the values of the sample.
    """
    if not is_exporting_to_onnx():
        return numbers.tolist()
    if is_jit_tracing():
        constant = None if comes_from_traced_values(numbers) else numbers
    else:
        constant = constant_behind(numbers)
    if constant is None:
        raise ValueError(f"to export to ONNX, make {name} in forward by torch.tensor, from numbers")
    with untraced():
        return constant.tolist()


def overwrite(buffer: torch.Tensor, values: torch.Tensor) -> None:
    """Copy into a caller's buffer, as `dynamo=False` can follow inside an autograd function.

    In its graph the buffer then has the sizes of `values`, since its own are often the sample's.
    """
    if not is_tracing_for_onnx():
        buffer.copy_(values)
        return
    with untraced():
        buffer.detach().copy_(values.detach())
    trace_as(buffer, values.to(buffer.dtype))


def unflattened(x: torch.Tensor, axis: int, sizes: Sequence[int]) -> torch.Tensor:
    """Return `x.unflatten(axis, sizes)`, after which `dynamo=False` would fix every size of `x`."""
    axis %= x.dim()
    return x.view(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def moved_axis(x: torch.Tensor, source: int, target: int) -> torch.Tensor:
    """Return `x.movedim(source, target)`, whose negative axes `dynamo=False` writes wrongly."""
    source, target = (axis + x.dim() if -x.dim() <= axis < 0 else axis for axis in (source, target))
    return x.movedim(source, target)


def added_rows(target: torch.Tensor, index: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Return `target.index_add(0, index, rows)`, which exporters get wrong where indices repeat."""
    if not is_exporting_to_onnx():
        return target.index_add(0, index, rows)
    places = index.long().view(-1, *[1] * (rows.dim() - 1)).expand_as(rows)
    return target.scatter_add(0, places, rows)


def stably_sorted(x: torch.Tensor, descending: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a stable sort of a vector, and its order. ONNX's is one, but cannot be asked for."""
    if is_exporting_to_onnx():
        return x.sort(descending=descending)
    return x.sort(descending=descending, stable=True)


def product(*factors: Any) -> Any:
    """Multiply sizes and tensors. Within an autograd function, `dynamo=False` fails at `x * 1`."""
    first, *others = [x for x in factors if type(x) is not int or x != 1] or [1]
    return math.prod(others, start=first)
