"""The user's say in dispatch. It is process-wide, since autograd reruns code on other threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from compat._base.switches import is_switched_on
from compat.backends import Backend
from compat.dispatch._errors import BackendError
from compat.dispatch._registry import find_backend

_Value = TypeVar("_Value")


class Setting(Generic[_Value]):
    """A value whose newest open override wins, even where threads close theirs out of order."""

    def __init__(self, default: _Value) -> None:
        self.value = default
        self._overrides: dict[object, _Value] = {None: default}
        self._lock = threading.Lock()

    @contextmanager
    def override(self, value: _Value) -> Iterator[None]:
        """Give the setting this value inside a `with` block."""
        token = object()
        with self._lock:
            self.value = self._overrides[token] = value
        try:
            yield
        finally:
            with self._lock:
                del self._overrides[token]
                self.value = next(reversed(self._overrides.values()))


forced_backend = Setting(os.environ.get("COMPAT_BACKEND", "").strip() or None)
may_decline = Setting(False)  # A call that the forced backend declines goes to the reference.
strict_mode = Setting(is_switched_on("COMPAT_STRICT"))
self_checking = Setting(is_switched_on("COMPAT_SELF_CHECK", default=True))


def may_run_outside_dispatch(backend: Backend) -> bool:
    """Tell whether a backend may stand in for torch's code: it works, and no other is forced."""
    return forced_backend.value in (None, backend.name) and backend.available


def require_available(name: str) -> None:
    """Raise `BackendError` unless the backend with this name can work here."""
    reason = find_backend(name).reason
    if reason is not None:
        raise BackendError(f"backend {name!r} is not available: {reason}")


@contextmanager
def use_backend(name: str | None) -> Iterator[None]:
    """Inside a `with` block, run every op that one backend has on that backend.

    Ops that it lacks are selected as usual, but "portable" leaves them to the reference. The choice
    holds for every thread of the process.

    Args:
        name: A backend's name, as `compat info` lists it. `None` lifts an outer choice or
            `COMPAT_BACKEND`.

    Raises:
        BackendError: If the backend cannot work here, or later if it declines a call.
        ValueError: If there is no backend with this name.
    """
    if name is not None:
        require_available(name)
    with forced_backend.override(name):
        yield


@contextmanager
def strict(enabled: bool = True) -> Iterator[None]:
    """Inside a `with` block, raise `BackendError` where a call would fall back to plain torch.

    Plain torch is the `portable` and `reference` backends. `strict(False)` lifts an outer choice or
    `COMPAT_STRICT`. The choice holds for every thread of the process.
    """
    with strict_mode.override(enabled):
        yield
