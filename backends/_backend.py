from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    """One backend's implementation of one op. Both functions take the op's arguments."""

    run: Callable[..., Any]
    declines: Callable[..., Iterable[str]] | None


class Backend:
    """A named set of kernels.

    `devices` are the device types whose tensors it takes; `None` means any. `probe` runs once,
    before the first use, and returns why the backend cannot work here, or `None`. Of the backends
    that accept a call, the one with the highest `priority` runs it.
    """

    def __init__(
        self,
        name: str,
        *,
        devices: Sequence[str] | None,
        probe: Callable[[], str | None] | None = None,
        priority: int = 500,
    ) -> None:
        self.name = name
        self.devices = None if devices is None else tuple(devices)
        self.priority = priority
        self.kernels: dict[str, Kernel] = {}
        self._probe = probe

    def kernel(
        self, op: str, *, declines: Callable[..., Iterable[str]] | None = None
    ) -> Callable[[_Function], _Function]:
        """Register the decorated function for `op`.

        `declines` gives its reasons to refuse a call, from devices, dtypes and shapes alone.
        """

        def register(run: _Function) -> _Function:
            if op in self.kernels:
                raise ValueError(f"backend {self.name!r} already has a kernel for {op!r}")
            self.kernels[op] = Kernel(run, declines)
            return run

        return register

    def serves(self, device_type: str) -> bool:
        return self.devices is None or device_type in self.devices

    @cached_property
    def reason(self) -> str | None:
        """Why the backend cannot work on this machine, or `None` if it can."""
        try:
            return self._probe() if self._probe else None
        except Exception as error:  # A broken vendor install can raise anything.
            return f"{type(error).__name__}: {error}"

    @property
    def available(self) -> bool:
        return self.reason is None

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"
