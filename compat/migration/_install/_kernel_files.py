"""Loads a project's file of `numba.cuda` kernels, or our functions where those cannot run."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.abc import Loader
from types import ModuleType
from typing import Any

from compat.migration._source.kernel_files import FoundKernelFile


@dataclass(eq=False)
class KernelFileLoader(Loader):
    """Chooses as the module loads, so that merely looking for it does not start CUDA.

    Attributes:
        own: The loader of the project's file.
        found: What that file is.
        may_use_a_gpu: Whether the project's kernels run if numba finds a GPU.
    """

    own: Loader
    found: FoundKernelFile
    may_use_a_gpu: bool

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def exec_module(self, module: ModuleType) -> None:
        """Run the project's file in `module`, or fill it with our functions."""
        if self.may_use_a_gpu and _numba_finds_a_gpu():
            self.own.exec_module(module)
            return
        ours = import_module(self.found.known.facade)
        untouched = dict(vars(module))

        @cache
        def original() -> ModuleType:
            copy = ModuleType(module.__name__)
            vars(copy).update(untouched)
            self.own.exec_module(copy)
            return copy

        def look_up(name: str) -> Any:
            """Give a name that compat lacks as the file does, or fail as the file would have."""
            if name not in self.found.others:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(original(), name)

        vars(module).update({name: getattr(ours, name) for name in self.found.served})
        vars(module)["__getattr__"] = look_up


def is_the_projects_own(module: ModuleType, found: FoundKernelFile) -> bool:
    """Return whether a loaded kernel file holds the project's functions, and not ours."""
    homes = {getattr(vars(module).get(name), "__module__", None) for name in found.served}
    return found.known.facade not in homes


def _numba_finds_a_gpu() -> bool:
    try:
        return bool(import_module("numba.cuda").is_available())
    except ImportError:
        return False
