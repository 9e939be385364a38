"""What an op's kernels are given. The signature of its reference kernel says it all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any, get_args

import torch

from compat._base.precision import AtLeastFloat32
from compat.dispatch._registry import REFERENCE, backends


@dataclass(frozen=True, eq=False)
class Contract:
    """The arguments of one op's kernels, in order. The first is a tensor, and gives the device."""

    names: tuple[str, ...]
    # The last arguments, which have these defaults. A kernel may lack them.
    options: dict[str, Any]
    # The tensors that are in float32 even where the rest of the call is in 16 bits.
    in_float32: frozenset[str]

    @property
    def required(self) -> tuple[str, ...]:
        """The arguments that every kernel takes."""
        return self.names[: len(self.names) - len(self.options)]

    def completed(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Return a stored call's arguments, with a default for each option added since."""
        if not len(self.required) <= len(args) <= len(self.names):
            raise ValueError(f"it has {len(args)} arguments, and the op takes {list(self.names)}")
        return *args, *[self.options[name] for name in self.names[len(args) :]]


def contract_of(op: str) -> Contract:
    """Return the contract of the op with this name."""
    return _read(backends()[REFERENCE].kernels[op].run)


def device_of(args: Sequence[Any]) -> torch.device:
    """Return the device of a call with these arguments."""
    device: torch.device = args[0].device
    return device


@cache
def _read(reference: Callable[..., Any]) -> Contract:
    parameters = signature(reference).parameters
    return Contract(
        names=tuple(parameters),
        options={name: p.default for name, p in parameters.items() if p.default is not p.empty},
        in_float32=frozenset(
            name
            for name, p in parameters.items()
            if AtLeastFloat32 in (p.annotation, *get_args(p.annotation))
        ),
    )
