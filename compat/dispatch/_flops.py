"""Tells torch's `FlopCounterMode` an op's arithmetic, which is the same whichever kernel runs.

The counter would see nothing of a C++ or a vendor's kernel, and the padding of one in plain torch.
So it is paused while a kernel runs, forward and backward, and is given the definition's count.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compat._base.flop_counters import counters, pause, resume
from compat._base.torch_private import has_dispatch_modes, is_transformed, tree_leaves


class Work(NamedTuple):
    """The multiply-adds of a call, and those of its backward."""

    forward: int
    backward: int = 0


def product(multiply_adds: int, *factors: Sequence[Tensor | None]) -> Work:
    """Return the work of a product, which backward repeats for each factor that has a gradient.

    A factor is given as the tensors that it is made from.
    """
    learning = [any(x is not None and x.requires_grad for x in factor) for factor in factors]
    return Work(multiply_adds, multiply_adds * sum(learning))


def is_counting() -> bool:
    """Tell whether a `FlopCounterMode` is counting this thread's eager calls."""
    if torch.compiler.is_compiling() or not has_dispatch_modes():
        return False
    return bool(counters()) and not is_transformed()


def counted(
    name: str, run: Callable[..., Any], args: Sequence[Any], work_of: Callable[..., Work]
) -> Any:
    """Return `run(*args)`, and give the counters `work_of(*args, result)` for it."""
    sources = {x.grad_fn for x in tree_leaves(args) if isinstance(x, Tensor)}
    with _paused():
        result = run(*args)
        work = work_of(*args, result)
    _add(name, work.forward)
    results = result if isinstance(result, tuple) else (result,)
    learning = [x for x in results if x is not None and x.requires_grad]
    if not (learning and work.backward):
        return result
    for node in _nodes_behind(learning, sources):
        _pause_during(node)
    marked = iter(_Marked.apply(name, work.backward, *learning))  # type: ignore[no-untyped-call]
    results = tuple(next(marked) if x is not None and x.requires_grad else x for x in results)
    return results if isinstance(result, tuple) else results[0]


class _Marked(torch.autograd.Function):
    """Copies a kernel's results, and counts its backward when their gradients come."""

    @staticmethod
    def forward(ctx: Any, name: str, multiply_adds: int, *results: Tensor) -> tuple[Tensor, ...]:
        ctx.entry = f"{name}_backward", multiply_adds
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(results[0].new_empty(0))
        return tuple(result.clone() for result in results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        # This has a checkpoint repeat its layers now, and not while the counters are paused.
        _ = ctx.saved_tensors
        _add(*ctx.entry)
        return None, None, *grads


def _add(name: str, multiply_adds: int) -> None:
    for counter in counters():
        for module in set(counter.mod_tracker.parents):
            counter.flop_counts[module][f"compat.{name}"] += 2 * multiply_adds


@contextmanager
def _paused() -> Iterator[None]:
    paused = pause()
    try:
        yield
    finally:
        resume(paused)


def _pause_during(node: Any) -> None:
    paused: list[Any] = []
    node.register_prehook(lambda grads: paused.extend(pause()))
    node.register_hook(lambda inputs, outputs: resume(paused))


def _nodes_behind(results: Sequence[Tensor], sources: set[Any]) -> set[Any]:
    """Return autograd's nodes from `results` back to those of a call's inputs, or to leaves."""
    found: set[Any] = set()
    waiting: list[Any] = [result.grad_fn for result in results]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and node not in sources and node.next_functions:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found
