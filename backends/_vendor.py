"""Another project's package, which a backend calls."""

import logging
import sys
from contextlib import nullcontext
from functools import cached_property
from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from compat._base.real_modules import real_modules
from compat._base.transfer_to_npu import mended

_log = logging.getLogger("compat")


class Library:
    """Another project's package that kernels need, which is imported on first use.

    `library[""]` is the package, and `library["a.b"]` one of its `submodules`. If the import fails,
    the kernels that need it decline with its `reason`.

    Args:
        name: The package's import name.
        *submodules: Its modules to import with it, without the package's own name.
        loads_early: Whether it changes torch as it loads. It is then loaded when a layer that needs
            it is built, and that is logged. What `transfer_to_npu` breaks on the way is mended.
    """

    def __init__(self, name: str, *submodules: str, loads_early: bool = False) -> None:
        self.name, self.loads_early = name, loads_early
        self._submodules = submodules
        self._modules: dict[str, ModuleType] = {}

    def __getitem__(self, submodule: str) -> Any:
        """Return a submodule, or with "" the package."""
        if self.reason:
            raise ImportError(self.reason)
        return self._modules[submodule]

    def load(self) -> bool:
        """Import the package now, and tell whether that worked."""
        return self.reason is None

    @cached_property
    def reason(self) -> str | None:
        """Why the package cannot be imported, or `None` if it can."""
        with real_modules(self.name):  # After `compat.install()` the name may mean our facade.
            return self._import()

    @property
    def _known_reason(self) -> str | None:
        """The `reason`, if the import has been tried. Asking for this does not try it."""
        return vars(self).get("reason")

    def _import(self) -> str | None:
        is_new = sys.modules.get(self.name) is None
        if is_new and (self.name in sys.modules or find_spec(self.name) is None):
            return f"{self.name} is not installed"
        try:
            with mended() if self.loads_early else nullcontext():
                package = import_module(self.name)
            parts = {part: import_module(f"{self.name}.{part}") for part in self._submodules}
        except Exception as error:  # A broken install can raise anything.
            return f"{self.name} fails to import ({type(error).__name__}: {error})"
        self._modules = {"": package, **parts}
        if is_new and self.loads_early:
            _log.warning("compat has imported %s, which makes torch.cuda mean the NPU", self.name)
        return None

    @property
    def version(self) -> str | None:
        """The package's version, or `None` if it is missing or does not say."""
        if self.reason:
            return None
        for distribution in metadata.packages_distributions().get(self.name, []):
            # Naming the path leaves out the metadata that `compat.install()` supplies.
            for installed in metadata.distributions(name=distribution, path=sys.path):
                return installed.version
        return getattr(self[""], "__version__", None)
