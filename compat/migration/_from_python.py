"""`compat.install()`: does for the running process what `compat run` does for a new one."""

import os
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from compat.migration._install import _ports, load_early_libraries, ops_to_load_early
from compat.migration._libraries import manifests_named
from compat.migration._run import _process
from compat.migration._run._settings import Settings, inherited_settings


def install(
    libraries: Iterable[str] | str | None = None,
    *,
    device: str | None = None,
    unbuilt: Iterable[str] | str = (),
    extensions: Mapping[str, ModuleType | str | os.PathLike[str]] | None = None,
    own: Iterable[str] | str = (),
    not_own: Iterable[str] | str = (),
) -> None:
    """Make `import spconv`, `mmcv.ops` and the others give compat's, so that code runs unmodified.

    Call this before anything imports them; torch may come before or after. Calling it again does no
    harm. With any of the keywords, all that it was asked for also reaches the Python processes that
    this one starts.

    Args:
        libraries: The libraries to replace, even where they are installed. By default, those that
            compat offers whole are replaced, and the others are supplied where they are missing.
            A program's own copy of a library is kept, with a warning, unless it is named here.
        device: "cpu", "npu" or "cuda". The devices that the program names then mean this one.
        unbuilt: Modules that may be missing or fail to load. They then import all the same, and
            any name in them raises `NotImplementedError` when it is called.
        extensions: Your own ports, by the names of the extensions that they replace. A port is a
            module, a module's name or a `.py` file.
        own: Modules that count as the program's own code, which on the CPU is told it has a GPU.
        not_own: Modules that count as libraries, which are told that there is none.

    Raises:
        ValueError: If a name is unknown, or the call contradicts itself or an earlier one.
        RuntimeError: If a module that would be replaced has already been imported, or the device's
            software is missing. Nothing has changed after either error.
    """
    ports = dict(extensions or {})
    options = Settings(
        device=device,
        unbuilt=_listed(unbuilt),
        extensions={name: _ports.address_of(port) for name, port in ports.items()},
        own=_listed(own),
        not_own=_listed(not_own),
    )
    named = [] if libraries is None else [each.name for each in manifests_named(libraries)]
    asked = options._replace(default_libraries=libraries is None, named_libraries=named)
    _process.settings_in_force().joined_with(asked)  # It raises on a contradiction.
    if not _process.settings_in_force().device:
        _check_device(device)
    for name, port in ports.items():
        _ports.refuse_if_imported(name, port)

    chosen = _process.apply_to_libraries(asked)
    for name, port in ports.items():
        if isinstance(port, ModuleType):
            _ports.keep_module(name, port)
    if any(options) or inherited_settings():
        os.environ.update(_process.settings_in_force().joined_with(asked).variables())
        _process.apply_to_the_rest(asked, libraries=[])
    has_ascend = _process.settings_in_force().device in (None, "npu")
    if has_ascend and (ops := ops_to_load_early(chosen)):
        load_early_libraries(ops)


def _listed(names: Iterable[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _check_device(device: str | None) -> None:
    has_torch_npu = sys.modules.get("torch_npu") is not None
    if device == "npu" and not (has_torch_npu or find_spec("torch_npu")):
        raise RuntimeError("compat.install(device='npu') needs torch_npu, which is not installed")
    if device in ("cpu", "cuda") and has_torch_npu:
        raise RuntimeError(
            f"torch_npu has already been imported; call compat.install(device={device!r}) before "
            "importing torch, which loads it"
        )
    if device == "cuda" and not (torch := import_module("torch")).backends.cuda.is_built():
        raise RuntimeError(
            f"compat.install(device='cuda') needs a torch with CUDA, not {torch.__version__}"
        )
