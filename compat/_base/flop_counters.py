"""Finds the `FlopCounterMode`s that are at work, and pauses them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from compat._base.torch_private import dispatch_modes, modes_around_this_op


class _Paused(dict[Any, Any]):
    """An empty table of formulas, which stands in a counter in place of its `own`."""

    def __init__(self, own: dict[Any, Any]) -> None:
        super().__init__()
        self.own = own


def counters() -> list[Any]:
    """Return the counters that are at work and not paused."""
    return [_counter_of(mode) for mode in _counting(dispatch_modes())]


def pause() -> list[Any]:
    """Stop the counters from counting, and return them for `resume`."""
    paused = counters()
    for counter in paused:
        counter.flop_registry = _Paused(counter.flop_registry)
    return paused


def resume(paused: list[Any]) -> None:
    """Let these counters count again, and empty the list."""
    while paused:
        counter = paused.pop()
        counter.flop_registry = counter.flop_registry.own


@contextmanager
def counting_inside_an_op() -> Iterator[None]:
    """Show a block of a `torch.library` op's kernel to the counters, which see only the op."""
    with ExitStack() as stack:
        for mode in _counting(modes_around_this_op()):
            stack.enter_context(mode)
        yield


def warning_if_uncounted(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an op's kernel, whose products only dispatch can count, while it pauses the counters."""

    def run(*args: Any) -> Any:
        if _counting(modes_around_this_op()):
            warnings.warn(
                f"FlopCounterMode leaves out the products of compat's op {name} in an exported or "
                "compiled program, and under torch.func; count the eager model",
                RuntimeWarning,
                stacklevel=1,
            )
        return kernel(*args)

    return run


def _counter_of(mode: Any) -> Any:
    return getattr(mode, "counter", mode)


def _counting(modes: Sequence[Any]) -> list[Any]:
    return [
        mode
        for mode in modes
        if hasattr(counter := _counter_of(mode), "flop_counts")
        and not isinstance(counter.flop_registry, _Paused)
    ]
