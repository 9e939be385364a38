from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch

from compat.backends._vendor import Library

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    """One backend's implementation of one op. Its functions take the op's arguments."""

    run: Callable[..., Any]
    declines: Callable[..., Iterable[str]] | None
    needs: Library | None = None
    dtypes: tuple[torch.dtype, ...] | None = None
    limits: str = ""
    checks_indices: bool = False
    uses_tf32: Callable[..., bool] | None = None
    gives_way: Callable[..., Iterable[str]] | None = None


class Backend:
    """A named set of kernels.

    `devices` are the device types whose tensors it takes; `None` means any. It takes those of
    `forced_devices` only under `use_backend`. `probe` runs once, before the first use, and returns
    why the backend cannot work here, or `None`. Of the backends that accept a call, the one with
    the highest `priority` runs it. `dtypes` and `tested` are for the support table.
    """

    def __init__(
        self,
        name: str,
        *,
        devices: Sequence[str] | None,
        probe: Callable[[], str | None] | None = None,
        priority: int = 500,
        forced_devices: Sequence[str] = (),
        dtypes: Sequence[torch.dtype] | None = None,
        tested: str = "",
    ) -> None:
        self.name = name
        self.devices = None if devices is None else tuple(devices)
        self.forced_devices = tuple(forced_devices)
        self.priority = priority
        self.dtypes = None if dtypes is None else tuple(dtypes)
        self.tested = tested
        self.kernels: dict[str, Kernel] = {}
        self._probe = probe

    def kernel(
        self,
        op: str,
        *,
        declines: Callable[..., Iterable[str]] | None = None,
        needs: Library | None = None,
        dtypes: Sequence[torch.dtype] | None = None,
        limits: str = "",
        checks_indices: bool = False,
        uses_tf32: Callable[..., bool] | None = None,
        gives_way: Callable[..., Iterable[str]] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Register the decorated function for `op`.

        `declines` gives its reasons to refuse a call, from devices, dtypes and shapes alone.
        Without the library that it `needs`, it refuses all. `dtypes`, where they are not the
        backend's, and `limits` are for the support table. One of ours that `checks_indices` itself,
        as `_deferred` describes, may be given them as the user gave them. `uses_tf32` says
        whether a call's float32 products keep only 10 bits of each factor, as with TF32 or hf32.
        Checks then allow it a larger error. `gives_way` says why a later backend is quicker for a
        call, which the kernel then takes only under `use_backend`.
        """

        def register(run: _Function) -> _Function:
            if op in self.kernels:
                raise ValueError(f"backend {self.name!r} already has a kernel for {op!r}")
            taken = tuple(dtypes) if dtypes else self.dtypes
            self.kernels[op] = Kernel(
                run, declines, needs, taken, limits, checks_indices, uses_tf32, gives_way
            )
            return run

        return register

    def serves(self, device_type: str, forced: bool = False) -> bool:
        if forced and device_type in self.forced_devices:
            return True
        return self.devices is None or device_type in self.devices

    @property
    def libraries(self) -> list[Library]:
        return list(dict.fromkeys(k.needs for k in self.kernels.values() if k.needs is not None))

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
