"""Tells the program's own code from torch, compat and the other installed libraries.

A library is what an installer put in place, unless the program starts from it or from the folder
that it was built from. The user's word on a module comes first.
"""

import os
import site
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

from compat._base.aliases import is_under
from compat.migration._source.installed import Installation, installation_of

_NEVER_THE_PROGRAM = ("compat", "torch")
# Modules that the user has named, and whether each is the program's.
_stated: dict[str, bool] = {}


def caller_is_the_program() -> bool:
    """Return whether the program's own code called the function that asks, or began its import."""
    frame = sys._getframe(1)
    frame = frame.f_back or frame  # A thread of C++ has no caller.
    while frame.f_back and _only_passes_an_import_on(frame):
        frame = frame.f_back
    return _is_the_programs(str(frame.f_globals.get("__name__", "")), frame.f_code.co_filename)


def state_owners(own: Iterable[str], not_own: Iterable[str]) -> None:
    """Count these modules and their submodules as the program's, and those as libraries."""
    _stated.update(dict.fromkeys(own, True) | dict.fromkeys(not_own, False))
    _is_the_programs.cache_clear()


def _only_passes_an_import_on(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__", ""))
    is_importlib = is_under("importlib", module) or module.startswith("_frozen_importlib")
    return is_importlib or module == "compat._base.real_modules"


@cache
def _is_the_programs(module: str, file: str) -> bool:
    top_level = module.partition(".")[0]
    if top_level in _NEVER_THE_PROGRAM:
        return False
    if holders := [name for name in _stated if is_under(name, module)]:
        return _stated[max(holders, key=len)]
    if top_level in ("__main__", "__mp_main__") or top_level == _package_after_dash_m():
        return True
    if file.startswith("<"):  # Generated code belongs to the module that it runs in.
        file = getattr(sys.modules.get(module), "__file__", None) or file
    path = Path(os.path.abspath(file))
    if installation := installation_of(path):
        return _starts_the_program(installation)
    return not _is_in_pythons_own_folders(path) or _is_in_the_package_of_the_start(path, top_level)


def _package_after_dash_m() -> str | None:
    """Return the top-level package of the module that `python -m` runs, or is about to run."""
    if sys.argv[:1] == ["-m"] and len(sys.argv) < len(sys.orig_argv):
        word = sys.orig_argv[-len(sys.argv)]
        name = word.partition("m")[2] if word.startswith("-") else word
    else:
        name = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return name.partition(".")[0] or None


def _starting_files() -> list[Path]:
    """Return the program's first file. While a spawned worker starts, only `sys.argv` has it."""
    files = [getattr(sys.modules.get("__main__"), "__file__", None), *sys.argv[:1]]
    return [Path(os.path.abspath(file)) for file in files if file and os.path.isfile(file)]


def _starts_the_program(installation: Installation) -> bool:
    starts = _starting_files()
    if any(map(installation.holds, starts)):
        return True
    source = installation.source_folder()
    # A notebook's first file is its kernel's, so the working directory stands for it.
    scripts = [start for start in starts if not installation_of(start)] or [Path(os.curdir)]
    return source is not None and any(each.resolve().is_relative_to(source) for each in scripts)


def _is_in_pythons_own_folders(file: Path) -> bool:
    """Tell whether a file is where packages go, as Debian's do without a list of their files."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return any(file.is_relative_to(folder) for folder in folders)


def _is_in_the_package_of_the_start(file: Path, top_level: str) -> bool:
    package = next((folder for folder in file.parents if folder.name == top_level), None)
    return package is not None and any(each.is_relative_to(package) for each in _starting_files())
