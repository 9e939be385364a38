"""What an op's definition tells dispatch and the checks about it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from compat._base.arguments import by_name
from compat.dispatch._contract import contract_of
from compat.dispatch._flops import Work
from compat.dispatch._form import Form
from compat.dispatch._samples import Samples

_Function = TypeVar("_Function", bound=Callable[..., Any])

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Definition:
    """An op's name, form, samples and tolerance, and the function that checks its inputs."""

    function: Callable[..., Any]
    samples: Samples
    dtypes: tuple[torch.dtype, ...]
    tolerance: float
    variant: Callable[..., str]
    work: Callable[..., Work] | None = None

    def __init__(self, name: str, form: Form) -> None:
        self.name, self.form = name, form

    def define(
        self,
        samples: Samples,
        *,
        dtypes: Sequence[torch.dtype] = FLOAT_DTYPES,
        tolerance: float = 16,
        variant: Callable[..., str] | None = None,
        work: Callable[..., Work] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Return a decorator that makes its function this op's definition.

        Args:
            samples: The inputs on which every kernel is compared with the reference.
            dtypes: The dtypes in which the samples are drawn.
            tolerance: Besides one rounding to its dtype, a result may be off by this many epsilons
                of the working precision, relative to its largest value.
            variant: Says which samples can stand for a call, from the kernel's arguments that it
                names.
            work: Gives `FlopCounterMode` the multiply-adds of an op that is a product, from the
                kernel's arguments that it names and from `result`.
        """

        def register(function: _Function) -> _Function:
            self.function, self.samples = function, samples
            self.dtypes, self.tolerance = tuple(dtypes), tolerance
            self.variant = by_name(variant, contract_of(self.name).names) if variant else _only_one
            self.work = work and by_name(work, [*contract_of(self.name).names, "result"])
            return function

        return register

    def without_chance(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Return a kernel's arguments, changed so that it draws no random numbers."""
        named = zip(contract_of(self.name).names, args, strict=True)
        return tuple(0.0 if name == self.form.chance else arg for name, arg in named)

    def out_of_place(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Return a kernel's arguments, changed so that it writes to none of them."""
        named = zip(contract_of(self.name).names, args, strict=True)
        return tuple(False if name == self.form.in_place else arg for name, arg in named)

    def with_whole_samples(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Return a kernel's arguments, with any unchecked numbers of samples as valid integers."""

        def whole(numbers: torch.Tensor) -> torch.Tensor:
            if not numbers.is_floating_point():
                return numbers
            return numbers.nan_to_num(0).long().clamp(0, len(args[0]) - 1)

        named = zip(contract_of(self.name).names, args, strict=True)
        return tuple(whole(arg) if name == self.form.samples else arg for name, arg in named)

    def draws(self, args: Sequence[Any]) -> bool:
        """Tell whether a kernel's results on these arguments are random."""
        names, chance = contract_of(self.name).names, self.form.chance
        return bool(chance and args[names.index(chance)])


def _only_one(*args: Any) -> str:
    return ""
