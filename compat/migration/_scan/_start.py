"""Works out the `compat run` line that starts a project."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from compat.migration._scan._causes import Cause
from compat.migration._scan._finding import Finding
from compat.migration._scan._flow.records import Mention
from compat.migration._scan._flow.values import Module
from compat.migration._scan._modules import Modules, folder_of
from compat.migration._scan._packages import COMPILERS

Settled = list[tuple[Mention, Finding]]
_LIKELY_FIRST = ("train", "main", "generate", "sample", "run", "infer", "demo", "app", "__main__")
_NO_PROGRAM = ("setup", "conftest", "conf", "__init__")


class Start(NamedTuple):
    """How to start a project.

    Attributes:
        script: Its likeliest program, or `None` for a library.
        loaded: The files that load with it.
        path: The folders that must be on `PYTHONPATH`, from the project's root.
        as_module: The program's dotted name, if it must be started with `-m`.
    """

    script: str | None
    loaded: set[str]
    path: list[str]
    as_module: str | None = None

    def command(self, root: Path, unbuilt: Iterable[str]) -> str:
        """Return the shell's line, which works in the folder where the scan ran."""
        words = ["compat", "run", "--device", "cpu"]
        if names := ",".join(sorted(set(unbuilt))):
            words += ["--unbuilt", names]
        words += ["-m", self.as_module] if self.as_module else [_operand(self.script or "SCRIPT")]
        line = shlex.join(words)
        if self.path:
            line = f"PYTHONPATH={shlex.quote(os.pathsep.join(self.path))}:$PYTHONPATH {line}"
        return line if root == Path() else f"cd {shlex.quote(_operand(str(root)))} && {line}"


def find_start(modules: Modules, followed: Mapping[str, Module]) -> Start:
    """Return how to start the project whose files have been followed."""
    imported = {file for module in followed.values() for file, _ in module.imports}
    programs = [
        file
        for file in modules.files
        if PurePosixPath(file).stem not in _NO_PROGRAM
        and _is_a_program(followed[file], modules, file in imported)
    ]
    script = min(programs, key=_likelihood, default=None)
    if script is None:
        loaded, homes = _loaded_with(modules.tops, followed)
        top = ".." if modules.root_name else ""
        return Start(None, loaded, sorted(home or "." for home in homes | {top}))
    # What a script imports in its own functions is nearly always imported.
    firsts = [script, *[file for file, _ in followed[script].imports]]
    above = modules.packages_above(script) if followed[script].imports_relatively else []
    loaded, homes = _loaded_with([*above, *firsts], followed)
    if not above:
        return Start(script, loaded, sorted(home or "." for home in homes - {folder_of(script)}))
    if above[0] == "__init__.py":
        home, inside = "..", f"{modules.root_name}/{script}"
    else:
        home = folder_of(folder_of(above[0]))
        inside = script.removeprefix(f"{home}/")
    name = inside.removesuffix(".py").removesuffix("/__main__").replace("/", ".")
    return Start(script, loaded, sorted((homes | {home}) - {""}), name)


def unbuilt_names(settled: Settled, causes: list[Cause]) -> Iterator[str]:
    """Yield the modules whose import would stop the program as it starts.

    Naming any other would make the program's own test for it pass, and turn its fallback off.
    """
    lasting = to_mend_first(settled, causes)
    for mention, finding in settled:
        if finding.stops_the_start and finding.cause not in lasting:
            yield mention.verdict.unbuilt


def to_mend_first(settled: Settled, causes: list[Cause]) -> list[str]:
    """Return the causes that stop the program's start in a way that `--unbuilt` cannot help."""
    stopping = [(mention, finding) for mention, finding in settled if finding.stops_the_start]
    lasting = {finding.cause for mention, finding in stopping if not _can_be_left_unbuilt(mention)}
    return [each.name for each in causes if each.name in lasting or each.concerns_the_whole]


def _can_be_left_unbuilt(mention: Mention) -> bool:
    """Return whether a stand-in will do. One raises if it is called as a module loads."""
    if mention.verdict.name in COMPILERS:
        return False
    is_called = any(at.is_a_call and at.on_import and not at.guarded for _, at in mention.uses)
    return bool(mention.verdict.unbuilt) and not is_called


def _loaded_with(firsts: list[str], followed: Mapping[str, Module]) -> tuple[set[str], set[str]]:
    """Return the files that load with these, and the folders in which their imports look."""
    loaded = list(firsts)
    for file in loaded:  # The list grows as it is read.
        loaded += {each for each, at_once in followed[file].imports if at_once} - {*loaded}
    return set(loaded), {home for file in loaded for home in followed[file].homes}


def _is_a_program(module: Module, modules: Modules, is_imported: bool) -> bool:
    """Return whether a file is meant to be started, and is not a module with a test at its end."""
    stem, depth = PurePosixPath(module.file).stem, module.file.count("/")
    is_named_so = stem.startswith(_LIKELY_FIRST)
    if modules.packages_above(module.file):
        return stem == "__main__" or (module.is_script and is_named_so)
    return module.is_script or (not is_imported and (depth == 0 or (is_named_so and depth == 1)))


def _likelihood(file: str) -> tuple[int, int, int, str]:
    stem = PurePosixPath(file).stem
    ranks = [rank for rank, word in enumerate(_LIKELY_FIRST) if stem.startswith(word)]
    return not ranks, file.count("/"), min(ranks, default=0), stem


def _operand(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
