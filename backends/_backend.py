"""A backend, and what it declares about each of its kernels."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch

from compat.backends._limit import Limit
from compat.backends._vendor import Library

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Kernel:
    """One backend's implementation of one op, as `Backend.kernel` was given it.

    `limits` is the text for the support table, and `enforced_limits` are the `Limit`s behind it.
    """

    run: Callable[..., Any]
    declines: Callable[..., Iterable[str]] | None
    needs: Library | None = None
    dtypes: tuple[torch.dtype, ...] | None = None
    limits: str = ""
    checks_indices: bool = False
    uses_tf32: Callable[..., bool] | None = None
    gives_way: Callable[..., Iterable[str]] | None = None
    enforced_limits: tuple[Limit, ...] = ()
    casts: tuple[str, ...] = ()
    stands_by: bool = False


class Backend:
    """A named set of kernels. Of those that accept a call, the highest priority runs it.

    Args:
        name: The name by which `use_backend` chooses it, and `trace` reports it.
        devices: The device types whose tensors it takes, such as `["cuda"]`. `None` means any.
        probe: Returns why the backend cannot work on this machine, or `None` if it can. It runs
            once, before the first use.
        priority: Its rank. compat's own backends have 0 to 400.
        forced_devices: Further device types, which it takes only under `use_backend`.
        dtypes: The floating dtypes that its kernels take, unless they name their own. `None`
            means any.
        tested: How it has been tested, for the support table.
        has_gradients: Whether its kernels can be differentiated. If not, the parity suite compares
            only their values.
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
        has_gradients: bool = True,
    ) -> None:
        self.name = name
        self.devices = None if devices is None else tuple(devices)
        self.forced_devices = tuple(forced_devices)
        self.priority = priority
        self.dtypes = None if dtypes is None else tuple(dtypes)
        self.tested = tested
        self.has_gradients = has_gradients
        self.kernels: dict[str, Kernel] = {}
        self._probe = probe

    def kernel(
        self,
        op: str,
        *,
        declines: Callable[..., Iterable[str]] | None = None,
        needs: Library | None = None,
        dtypes: Sequence[torch.dtype] | None = None,
        limits: str | Sequence[Limit] = "",
        checks_indices: bool = False,
        uses_tf32: Callable[..., bool] | None = None,
        gives_way: Callable[..., Iterable[str]] | None = None,
        note: str = "",
        casts: str = "",
        stands_by: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Return a decorator that registers its function as this backend's kernel for `op`.

        The function takes the op's arguments by position, already checked, and runs with autocast
        off. It also takes those of the op's options that it names, and declines a call that sets
        any other. `declines`, `uses_tf32` and `gives_way` are called in the same way. A call is
        held to `dtypes` first, then to `declines`, and then to each limit in turn.

        Args:
            op: The op's name, as `compat info` lists it.
            declines: Yields the reasons to refuse a call, if there are any.
            needs: A package without which it declines every call.
            dtypes: The floating dtypes that it takes, where they are not the backend's. It
                declines a call that has another in a tensor, or asks for another as the result's.
                Arguments that the op holds in float32 for every dtype, such as RoIs, do not count.
            limits: What it needs of a call. A plain string only describes what `declines` does.
            checks_indices: Whether it checks the user's indices on the device, so that it may be
                given them unchecked. This is for compat's own kernels.
            uses_tf32: Tells whether a call's float32 products keep only 10 bits of each factor, as
                with TF32 or hf32. Checks then allow it a larger error.
            gives_way: Yields the reasons why a later backend is quicker for a call, which this
                kernel then takes only under `use_backend`.
            note: Anything else that the support table should say of it.
            casts: The names of the arguments that it converts from any dtype itself, with spaces
                between them. They do not count against `dtypes`.
            stands_by: Whether it takes back a call on which it gave way, rather than let that
                fall to plain torch.
        """
        enforced = () if isinstance(limits, str) else tuple(limits)
        texts = [limits] if isinstance(limits, str) else [limit.text for limit in enforced]

        def register(run: _Function) -> _Function:
            if op in self.kernels:
                raise ValueError(f"backend {self.name!r} already has a kernel for {op!r}")
            self.kernels[op] = Kernel(
                run,
                declines,
                needs=needs,
                dtypes=tuple(dtypes) if dtypes else self.dtypes,
                limits="; ".join(filter(None, dict.fromkeys([*texts, note]))),
                checks_indices=checks_indices,
                uses_tf32=uses_tf32,
                gives_way=gives_way,
                enforced_limits=enforced,
                casts=tuple(casts.split()),
                stands_by=stands_by,
            )
            return run

        return register

    def serves(self, device_type: str, forced: bool = False) -> bool:
        """Tell whether it takes this device's tensors: always, or if `forced` by `use_backend`."""
        if forced and device_type in self.forced_devices:
            return True
        return self.devices is None or device_type in self.devices

    @property
    def has_devices(self) -> bool:
        """Whether it ever runs a model's calls unasked. `onnx` only exports them."""
        return self.devices != ()

    @property
    def libraries(self) -> list[Library]:
        """The packages that its kernels need."""
        needed = [kernel.needs for kernel in self.kernels.values() if kernel.needs is not None]
        return list(dict.fromkeys(needed))

    @cached_property
    def reason(self) -> str | None:
        """Why the backend cannot work on this machine, or `None` if it can."""
        try:
            return self._probe() if self._probe else None
        except Exception as error:  # A broken vendor install can raise anything.
            return f"{type(error).__name__}: {error}"

    @property
    def available(self) -> bool:
        """Whether the backend can work on this machine."""
        return self.reason is None

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"
