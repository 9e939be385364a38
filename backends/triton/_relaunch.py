"""Starts a kernel that Triton has already compiled, without most of Triton's Python.

Triton's own launch takes longer than many of our kernels run. It compiles a kernel for each set of
constants, dtypes and alignments, so here those are the key to its compiled kernels.
"""

from functools import cache
from typing import Any

from torch import Tensor

from compat._base.torch_private import raw_cuda_stream
from compat.backends.triton._probe import triton_version

# The releases whose compiled kernels are known to take these arguments.
_OLDEST, _NEWEST = (3, 6), (3, 9)


@cache
def can_relaunch() -> bool:
    """Tell whether the installed Triton's compiled kernels can be launched directly."""
    return _OLDEST <= triton_version() <= _NEWEST


def _is_short(number: int) -> bool:
    return -(2**31) <= number < 2**31


class Relauncher:
    """Launches one kernel, and keeps its compiled forms for every device."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._is_constant = [parameter.is_constexpr for parameter in kernel.params]
        self._compiled: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def __call__(
        self, device: int, programs: int, args: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        """Launch on `device`, which is the current one. Only constants may be named."""
        traits: list[Any] = [device, *options.items()]
        values = []
        for value, is_constant in zip(args, self._is_constant, strict=False):
            if is_constant:
                traits.append(value)
            elif type(value) is int:
                # Triton makes a constant of 1, notes a multiple of 16, and widens a large number.
                traits.append(-1 if value == 1 else (value % 16 == 0, _is_short(value)))
            elif isinstance(value, Tensor):
                address = value.data_ptr()
                traits.append((value.dtype, address % 16 == 0))
                # For host memory, Triton asks the driver where the GPU sees it.
                value = address if value.is_cuda else value
            else:
                traits.append(type(value))
            values.append(value)
        key = tuple(traits)
        known = self._compiled.get(key)
        if known is None:
            self._compiled[key] = self._first_launch(programs, args, options)
            return
        run, header, named = known
        run(programs, 1, 1, raw_cuda_stream(device), *header, *values, *named)

    def _first_launch(
        self, programs: int, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[Any, ...]:
        later = self._kernel.params[len(args) :]
        assert all(parameter.is_constexpr for parameter in later)
        compiled = self._kernel[(programs,)](*args, **options)
        # The three that are left out serve Triton's own hooks.
        header = compiled.function, compiled.packed_metadata, None, None, None
        named = [options.get(parameter.name, parameter.default) for parameter in later]
        return compiled.run, header, named
