"""Holds a kernel to its op's contract, and to what the kernel itself declares."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import Parameter, Signature, signature
from typing import Any

import torch
from torch import Tensor

from compat._base.arguments import by_name
from compat.backends import Kernel, Limit
from compat.dispatch._contract import Contract, contract_of
from compat.dispatch._registry import backends

_ANY_POSITIONS = Signature([Parameter("args", Parameter.VAR_POSITIONAL)])


class BoundKernel:
    """A kernel whose functions take all of its op's arguments by position, options included.

    `fault` says what is wrong with its declaration, if anything is. It then takes no call.
    """

    def __init__(self, kernel: Kernel, contract: Contract) -> None:
        self.needs, self.checks_indices = kernel.needs, kernel.checks_indices
        self.run = _fitted(kernel.run, contract)
        self.gives_way = kernel.gives_way and _fitted(kernel.gives_way, contract)
        self.uses_tf32 = kernel.uses_tf32 and _fitted(kernel.uses_tf32, contract)
        self._declines = kernel.declines and _fitted(kernel.declines, contract)
        self._dtypes = kernel.dtypes
        self._typed = [
            (place, name == "dtype", name in contract.in_float32)
            for place, name in enumerate(contract.names)
            if name not in kernel.casts
        ]
        named = _options_named_by(kernel.run, contract)
        self._lacked_options = [
            (contract.names.index(name), name, default)
            for name, default in contract.options.items()
            if name not in named
        ]
        self.fault = ""
        self._limits: list[tuple[str, Callable[..., object]]] = []
        try:
            _check_fit(kernel.run, contract)
            self._limits = [(each.text, _test(each, contract)) for each in kernel.enforced_limits]
            if unknown := [name for name in kernel.casts if name not in contract.names]:
                raise TypeError(f"it casts {unknown}")
        except TypeError as error:
            self.fault = (
                f"it does not fit the op's arguments ({', '.join(contract.names)}): {error}"
            )
        conditions = self._lacked_options, self._dtypes, self._declines, self._limits
        self.may_refuse = any(conditions)

    def refusal(self, *args: Any) -> str:
        """Return why the kernel declines a call with these arguments, or "" if it takes it."""
        for place, name, default in self._lacked_options:
            if isinstance(args[place], Tensor) or args[place] != default:
                return f"it lacks the option {name}"
        if self._dtypes is not None and (dtype := self._undeclared_dtype(args, self._dtypes)):
            return f"it has no {str(dtype).removeprefix('torch.')} kernel"
        if self._declines is not None and (reasons := list(self._declines(*args))):
            return ", ".join(reasons)
        for text, holds in self._limits:
            if not holds(*args):
                return f"it needs {text}"
        return self.fault

    def _undeclared_dtype(
        self, args: Sequence[Any], declared: Sequence[torch.dtype]
    ) -> torch.dtype | None:
        for place, is_results_dtype, may_be_float32 in self._typed:
            arg = args[place]
            if is_results_dtype:
                dtype: torch.dtype = arg
            elif isinstance(arg, Tensor):
                dtype = arg.dtype
            else:
                continue
            if dtype in declared or not dtype.is_floating_point:
                continue
            if not (may_be_float32 and dtype == torch.float32):
                return dtype
        return None


def bound_kernel(op: str, backend: str) -> BoundKernel:
    """Return a backend's kernel for an op, held to the op's contract."""
    return _bound(backends()[backend].kernels[op], contract_of(op))


# The checks ask on every call, and signatures are slow to read.
_bound = cache(BoundKernel)


def _signature(function: Callable[..., Any], follow_wrapped: bool = True) -> Signature:
    try:
        return signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # A function written in C may not say.
        return _ANY_POSITIONS


def _check_fit(function: Callable[..., Any], contract: Contract) -> None:
    """Raise `TypeError` if `function` cannot take the op's arguments."""
    try:
        _signature(function).bind(*contract.required, **_options_named_by(function, contract))
    except TypeError:
        if not hasattr(function, "__wrapped__"):
            raise
        # A decorator may add arguments or drop some, so its wrapper has the last word.
        _signature(function, follow_wrapped=False).bind(*contract.required)


def _options_named_by(function: Callable[..., Any], contract: Contract) -> dict[str, int]:
    """Return the places of the options that `function` names. `*args` and `**kwargs` name none."""
    parameters = _signature(function).parameters
    # A kernel may call the required arguments what it likes, even by a later option's name.
    named = parameters.keys() - _positional_names(function)[: len(contract.required)]
    return {name: contract.names.index(name) for name in contract.options if name in named}


def _positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = _signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _fitted(function: Callable[..., Any], contract: Contract) -> Callable[..., Any]:
    """Wrap `function`, if need be, so that it is given only the options that it names."""
    if not contract.options:
        return function
    count = len(contract.required)
    by_position = _positional_names(function)
    options = _options_named_by(function, contract)
    if set(by_position[count:]) == set(options):  # Our decorators pass no keywords on.
        return by_name(function, contract.names, [*contract.required, *by_position[count:]])
    return lambda *args: function(*args[:count], **{name: args[at] for name, at in options.items()})


def _test(limit: Limit, contract: Contract) -> Callable[..., object]:
    """Return the limit's test, as a function of all the op's arguments."""
    holds = limit.holds
    if limit.of:
        return by_name(holds, contract.names, limit.of.split())
    own = _signature(holds)
    if own is _ANY_POSITIONS:
        raise TypeError(f"the limit {limit.text!r} needs `of`, as its function names no parameters")
    if [p.kind for p in own.parameters.values()] == [Parameter.VAR_POSITIONAL]:
        return lambda *args: holds(*[arg for arg in args if isinstance(arg, Tensor)])
    return by_name(holds, contract.names)
