"""Prepares one process for `compat run` or `compat.install()`.

Whatever needs torch waits until the program imports it, so that the program can still set the
environment first.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from compat._base import aliases
from compat.migration._install import (
    _extensions,
    _ports,
    load_early_libraries,
    ops_to_load_early,
    replace_libraries,
)
from compat.migration._install._after_import import after_import
from compat.migration._libraries import Manifest, manifests
from compat.migration._run._own_code import caller_is_the_program, state_owners
from compat.migration._run._settings import Settings, inherited_settings

_HERE = "compat.migration._run"
_in_force = Settings()


def prepare_process() -> None:
    """Apply the options that the process which started this one passed on, if it did."""
    if (settings := inherited_settings()) is None:
        return
    with _scripts_folder_on_the_path():
        libraries = apply_to_libraries(settings)
    apply_to_the_rest(settings, libraries)


def settings_in_force() -> Settings:
    """Return all that this process has been asked for so far."""
    return _in_force


def apply_to_libraries(settings: Settings) -> list[Manifest]:
    """Replace the libraries that `settings` ask for, and return them."""
    global _in_force
    # The named ones go first, since they overrule a program's own copy.
    libraries = replace_libraries(settings.named_libraries)
    if settings.default_libraries:
        libraries += replace_libraries(None, off_an_npu=settings.device in ("cpu", "cuda"))
    asked = Settings(settings.default_libraries, settings.named_libraries)
    _in_force = _in_force.joined_with(asked)
    return libraries


def apply_to_the_rest(settings: Settings, libraries: Sequence[Manifest]) -> None:
    """Apply all but the choice of libraries. What is in force already is not done again."""
    global _in_force
    before, _in_force = _in_force, _in_force.joined_with(settings)
    if settings.device == "cpu" and not before.device:
        for library in manifests().values():
            state_owners(library.insisting_on_a_gpu, [])
    state_owners(settings.own, settings.not_own)
    _supply_extensions(_in_force)
    if settings.device and not before.device:
        _choose_device(settings.device)
    if _in_force.device in (None, "npu") and (ops := ops_to_load_early(libraries)):
        # Each of these imports torch, and the ops cannot load while one is half imported.
        importers = ["torch_npu", "compat.backends", "compat.dispatch", "compat._ops"]
        after_import("torch", lambda: load_early_libraries(ops), outside=importers)
    if settings.trace or settings.shadow:
        after_import("compat.dispatch", lambda: _start_reports(settings))


@contextmanager
def _scripts_folder_on_the_path() -> Iterator[None]:
    """Add the folder that Python is about to add, since a library may lie beside the script."""
    before, script = sys.path[:], sys.argv[0]
    if os.path.isdir(script):
        sys.path.insert(0, script)
    elif not getattr(sys.flags, "safe_path", False):
        has_no_script = script in ("", "-", "-c", "-m")
        sys.path.insert(0, "" if has_no_script else os.path.dirname(os.path.realpath(script)))
    try:
        yield
    finally:
        sys.path[:] = before


def _supply_extensions(settings: Settings) -> None:
    """Supply every project's extensions, whatever `--only` says, since no rewrite can move them."""
    for library in manifests().values():
        _extensions.supply_missing_extensions(library)
    _extensions.stand_in_within_any_package()
    if settings.device in ("cpu", "npu"):
        _extensions.pass_over_cuda_builds()
    _extensions.stand_in_for_unbuilt(settings.unbuilt)
    _ports.supply_ports(settings.extensions)


def _choose_device(device: str) -> None:
    if device == "npu":
        after_import("torch", _transfer_to_npu, outside=["torch_npu", "compat.backends"])
        return
    sys.meta_path.insert(0, _TorchNpu(is_installed=find_spec("torch_npu") is not None))
    after_import("torch", lambda: _redirect(device))
    after_import("compat.dispatch", lambda: _turn_off_ascend(device))


@dataclass(eq=False)
class _TorchNpu(MetaPathFinder):
    """Gives our stand-in for torch_npu. Where none is installed, only the program finds it."""

    is_installed: bool

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "torch_npu" or not (self.is_installed or caller_is_the_program()):
            return None
        aliases.replace(fullname, f"{_HERE}._torch_npu")
        return find_spec(fullname)


def _transfer_to_npu() -> None:
    transfer = import_module("compat._base.transfer_to_npu")
    with transfer.mended():
        import_module(transfer.MODULE)


def _redirect(device: str) -> None:
    torch = import_module("torch")
    if device == "cuda" and not torch.backends.cuda.is_built():
        sys.exit(f"compat run: --device cuda needs a torch with CUDA, not {torch.__version__}")
    import_module(f"{_HERE}._redirect").send_to(device)


def _start_reports(settings: Settings) -> None:
    import_module(f"{_HERE}._reports").start_reports(settings)


def _turn_off_ascend(device: str) -> None:
    import_module("compat.dispatch").backends()["ascend"].reason = f"it runs with --device {device}"
