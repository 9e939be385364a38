"""Decides what to change in one file, and what the rest of the project must know of it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compat.migration._libraries import Manifest, library_of
from compat.migration._rewrite._edits import Code, Edit
from compat.migration._rewrite._probes import Probe, Role, find_probes
from compat.migration._source.moves import Remark, find_borrowed_gaps, find_patches, sort_imports
from compat.migration._source.names import resolve_names
from compat.migration._source.source import Source

_PASSED_BY = "which an import from compat would pass by"
_TIES = {Role.PATCHES: "changes {}", Role.LOOKS_UP: "looks for {} in sys.modules"}


class Change(NamedTuple):
    """An edit, with its line and the library that it moves."""

    line: int
    library: Manifest
    edit: Edit


@dataclass
class FilePlan:
    """What moving some libraries means for one file.

    Attributes:
        path: The file.
        source: Its code.
        changes: The edits to make.
        stays: The imports that go on meaning the original, each with the reason.
        strings: The strings that go on naming the original, each with the reason.
        ties: The lines that need every import of a library to give the same modules.
        vetoes: The lines that would lose their meaning if any import of a library moved.
    """

    path: Path
    source: Source
    changes: list[Change] = field(default_factory=list)
    stays: list[Remark] = field(default_factory=list)
    strings: list[Remark] = field(default_factory=list)
    ties: list[Remark] = field(default_factory=list)
    vetoes: list[Remark] = field(default_factory=list)

    def place(self, line: int) -> str:
        """Return a line of the code as the user finds it, with the file's path."""
        line, cell = self.source.place(line)
        return f"{self.path}:{line}" if cell is None else f"{self.path}:cell {cell}:{line}"


def plan_file(path: Path, source: Source, libraries: Collection[Manifest]) -> FilePlan:
    """Return what moving these libraries means for a file."""
    names, code = resolve_names(source.tree), Code(source.code)
    moves, stays = sort_imports(names, libraries)
    plan = FilePlan(path, source, stays=stays, ties=list(find_patches(names, libraries)))
    plan.changes += [Change(m.imported.line, m.library, code.edit_of_import(m)) for m in moves]
    plan.vetoes += find_borrowed_gaps(names, libraries)
    staying = {each.library for each in stays}
    if _may_have_probes(source.code, libraries):
        for probe in find_probes(names, libraries):
            may_move = probe.can_move and probe.library not in staying
            _add_probe(plan, probe, code.edit_of_string(probe.node, probe.name), may_move)
    return plan


def clues_to(libraries: Collection[Manifest]) -> set[str]:
    """Return lower-case words, of which any file that names one of these libraries has one."""
    packages = {name.lower() for each in libraries for name in each.packages}
    return packages | {name.replace("_", "-") for name in packages}


def _may_have_probes(code: str, libraries: Collection[Manifest]) -> bool:
    quoted = [f"{quote}{clue}" for quote in "\"'" for clue in clues_to(libraries)]
    lowered = code.lower()
    return any(word in lowered for word in [*quoted, "modules", "exec("])


def _add_probe(plan: FilePlan, probe: Probe, edit: Edit | None, may_move: bool) -> None:
    name, role, line = probe.name, probe.role, probe.node.lineno

    def remark(text: str) -> Remark:
        return Remark(line, probe.library, text)

    if role in _TIES:
        plan.ties.append(remark(_TIES[role].format(name)))
    if edit and may_move:
        plan.changes.append(Change(line, probe.library, edit))
    elif role is Role.REPLACES:
        plan.vetoes.append(remark(f"changes {name} in sys.modules, {_PASSED_BY}"))
    elif role is Role.LOOKS_UP and library_of(name) is None:
        plan.vetoes.append(remark(f"looks for {name} in sys.modules, {_PASSED_BY}"))
    else:
        plan.strings.append(remark(_why_it_stays(probe)))


def _why_it_stays(probe: Probe) -> str:
    name = probe.name
    if probe.role is Role.COMPARES:
        return f'it compares a class\'s module with "{name}", but compat\'s start with "compat."'
    if probe.can_move:
        return f'"{name}" stays, as an import of it here does, or since it is written in pieces'
    if not library_of(name) and not library_of(name.lower().replace("-", "_")):
        return f'"{name}" stays, and is found only where that package is installed'
    if probe.role is not Role.ASKS:
        return f'"{name}" stays, since compat does not offer it'
    return f'"{name}" stays, since no rewrite can answer for it; it needs compat.install()'
