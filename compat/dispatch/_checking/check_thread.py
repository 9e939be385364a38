"""Runs a check on a thread of its own, which inherits no inference mode, autocast, hook or tracer.

Ops that are called there run on the reference, unseen.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch

from compat._base.checking import CHECK_THREAD
from compat.dispatch._policy import Setting
from compat.dispatch._registry import run_reference

_Result = TypeVar("_Result")

running = Setting(False)
_thread = threading.local()


def owns_this_thread() -> bool:
    """Tell whether this is a check's thread."""
    return hasattr(_thread, "calls")


def intercept(op: str, args: tuple[Any, ...]) -> Any:
    """Run a call from a check's thread on the reference, and note its arguments."""
    _thread.calls.setdefault(op, args)
    return run_reference(op, *args)


def first_calls() -> dict[str, tuple[Any, ...]]:
    """Return the arguments of each op's first call on this thread."""
    calls: dict[str, tuple[Any, ...]] = _thread.calls
    return calls


def run(job: Callable[[], _Result], device: torch.device) -> _Result:
    """Run `job` on a new thread that uses the caller's stream, and return its result."""
    # An executor would refuse the job once the main thread has ended.
    outcome: Future[_Result] = Future()
    module: Any = getattr(torch, device.type, None)
    # The caller's stream holds the work on its inputs. To wait for the whole device instead could
    # hang on a transfer from another rank.
    stream = module.current_stream(device) if hasattr(module, "set_stream") else None

    def work() -> None:
        _thread.calls = {}
        try:
            if device.index:
                module.set_device(device.index)
            if stream is not None:
                module.set_stream(stream)
            # The caller may be autograd's own thread for this device, and it is waiting for us.
            with torch.autograd.set_multithreading_enabled(False):
                outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    with running.override(True):
        thread = threading.Thread(target=work, name=CHECK_THREAD)
        thread.start()
        thread.join()
    return outcome.result()
